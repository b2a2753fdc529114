"""A transformer learns to reverse digits, and answers by beam search.

refflow run examples/eager/transformer.py
"""

import numpy as np
import oneflow as flow
from attention import Stack
from oneflow import nn

START, END, VOCABULARY, LENGTH = 10, 11, 12, 4


class Transformer(nn.Module):
    def __init__(self, width=32, heads=4):
        super().__init__()
        self.encoder = Stack(VOCABULARY, width, heads, depth=1)
        self.decoder = Stack(VOCABULARY, width, heads, depth=1, has_memory=True)
        self.scores = nn.Linear(width, VOCABULARY)

    def decode(self, memory, prefix):
        future = flow.triu(flow.ones(prefix.shape[1], prefix.shape[1]), diagonal=1) > 0
        return self.scores(self.decoder(prefix, future, memory)[0])

    def forward(self, source, prefix):
        return self.decode(self.encoder(source)[0], prefix)


def shifted_right(target):
    prefix = flow.zeros_like(target)
    prefix[:, 1:] = target[:, :-1]
    prefix[:, 0] = START
    return prefix


def train(model, steps, batch=32):
    rng = np.random.default_rng(0)
    optimizer = flow.optim.AdamW(model.parameters(), lr=5e-3, weight_decay=0.01)
    schedule = flow.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.05)
    for _ in range(steps):
        digits = rng.integers(0, 10, (batch, LENGTH))
        target = flow.tensor(np.hstack([digits[:, ::-1], np.full((batch, 1), END)]))
        scores = model(flow.tensor(digits), shifted_right(target))
        loss = criterion(scores.reshape(-1, VOCABULARY), target.reshape(-1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        yield loss.item()


def beam_search(model, source, beams=3, limit=LENGTH + 2):
    """The likeliest answers to one source, best first, and their log-probabilities."""
    with flow.no_grad():
        memory = model.encoder(source[None])[0]
        answers, totals = flow.tensor([[START]]), flow.zeros(1)
        for _ in range(limit):
            scores = model.decode(memory.repeat(len(answers), 1, 1), answers)[:, -1]
            scores = nn.functional.log_softmax(scores, dim=-1)
            # A finished answer has one way to go on, which costs nothing.
            is_finished = (answers[:, -1:] == END).expand(-1, VOCABULARY)
            is_end = flow.arange(VOCABULARY) == END
            scores = scores.masked_fill(is_finished, 0).masked_fill(is_finished & ~is_end, -1e9)
            totals, best = flow.topk((totals[:, None] + scores).flatten(), beams)
            answers = flow.cat([answers[best // VOCABULARY], (best % VOCABULARY)[:, None]], dim=1)
    return answers[:, 1:].tolist(), totals.tolist()


if __name__ == "__main__":
    flow.manual_seed(0)
    model = Transformer()
    losses = list(train(model, 200))
    print(f"the loss falls from {losses[0]:.2f} to {losses[-1]:.2f}")
    for answer, total in zip(*beam_search(model.eval(), flow.tensor([3, 1, 4, 2])), strict=True):
        print([token for token in answer if token != END], f"{total:.2f}")
