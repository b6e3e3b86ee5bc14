"""Print the peak memory of `convert` for invented files of two sizes, one ten times the other.

python benchmarks/streaming.py [RECORDS]
"""

import sys
import tempfile
from pathlib import Path

from wikipedia import KNOWLINK, run

TEXT = "Gout " + "is a disease of the joints. " * 20
PASSAGE = f'<offset>0</offset><text>{TEXT}</text><annotation><location offset="0" length="4"/></annotation>'
NIF = "@prefix n: <http://persistence.uni-leipzig.org/nlp2rdf/ontologies/nif-core#> .\n"
# For each format: its files' opening, one record with {0} for its number, and ending. The first file is converted.
FILES = {
    "umls": {
        "MRCONSO.RRF": ("", "C{0:07}|ENG|P|L|PF|S|Y|A||||MSH|PT|1|name {0}|0|N||\n", ""),
        "MRDEF.RRF": ("", f"C{{0:07}}|A|AT||MSH|{TEXT}|N||\n", ""),
    },
    "pubtator": {"a.txt": ("", f"{{0}}|t|{TEXT}\n{{0}}\t0\t4\tGout\tDisease\tD{{0}}\n\n", "")},
    "bioc": {
        "a.xml": ("<collection>", f"<document><id>{{0}}</id><passage>{PASSAGE}</passage></document>\n", "</collection>")
    },
    "conll": {"a.conll": ("", "Gout{0} B-X\n" + "is O\n" * 20 + "\n", "")},
    "nif": {"a.ttl": (NIF, f'<http://example.org/{{0}}> n:isString "{TEXT}" .\n', "")},
}


def peak(files: dict[str, tuple[str, str, str]], records: int) -> float:
    """Write the files, and convert them."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, (opening, record, ending) in files.items():
            with Path(scratch, name).open("w") as file:
                file.write(opening)
                file.writelines(map(record.format, range(records)))
                file.write(ending)
        return run([*KNOWLINK, Path(scratch, next(iter(files))), Path(scratch, "out.jsonl")])[1]


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    for format, files in FILES.items():
        print(f"{format}: {peak(files, count):.0f} MB, and {peak(files, 10 * count):.0f} MB at ten times", flush=True)
