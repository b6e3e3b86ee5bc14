"""Train each method for three steps, and save the gradients of the first. Run alone, or by a launcher."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from knowlink import pretrain, train_encoder
from knowlink.train.loop import Loop

out, encoder, masked, kb, corpus, dev = map(Path, sys.argv[1:])
step, gradients = Loop._step, {}


def recording(self):
    def record(*_):
        if not gradients:
            gradients.update({name: w.grad.clone() for name, w in self._weights.items() if w.grad is not None})

    with self._optimiser.register_step_pre_hook(record):
        step(self)


Loop._step = recording
# Clipping would hide gradients that are wrong only in their length.
torch.nn.utils.clip_grad_norm_ = lambda *_: None
for method in ("fast", "moleman", "model-f", "ernie-thu"):
    gradients.clear()
    if method == "ernie-thu":
        pretrain(out / method, method, masked, corpus, kb=kb, steps=3, precision="fp32")
    else:
        train_encoder(out / method, kb, corpus, dev=dev, encoder=encoder, method=method, steps=3, precision="fp32")
    if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 1:
        save_file(gradients, out / f"{method}.gradients")
