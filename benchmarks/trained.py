"""Train an encoder for each set, index with it, and print the independent scorer's figures as JSON lines.

Encoders and indexes are kept in INDEXES, and used again if they are there. Run speed.py on that folder for the rates.
"""

import json

from accuracy import report
from sets import SETS, cached, parser, sources

from knowlink import train_encoder

if __name__ == "__main__":
    options = parser(__doc__, SETS)
    options.add_argument("--steps", type=int, help="by default, as many as 30 minutes allow")
    args = options.parse_args()
    for name in args.sets:
        folder, encoder = args.data / name, args.indexes / f"{name}-encoder"
        if not encoder.exists():
            kb, corpus, dev = sources(folder)
            train_encoder(encoder, kb, corpus, dev=dev, steps=args.steps)
        print(json.dumps({"set": name} | json.loads((encoder / "training.json").read_bytes())), flush=True)
        with cached(folder, args.indexes / name, encoder=encoder) as linker:
            report(linker, folder, args.tools, name, "default")
            if sources(folder)[0]:
                report(linker, folder, args.tools, name, "detect", detect=True)
