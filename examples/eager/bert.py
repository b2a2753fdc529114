"""BERT says whether one sentence follows another, through nn.Graph.

refflow run examples/eager/bert.py [CHECKPOINT]

Without a checkpoint the weights are random, and so is the answer.
"""

import sys

import oneflow as flow
from attention import Stack
from oneflow import nn

VOCABULARY, WIDTH, PAD = 50, 32, 0


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.segments = nn.Embedding(2, WIDTH)
        self.encoder = Stack(VOCABULARY, WIDTH, heads=4, depth=2)
        self.pooler = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Dropout(0.1))
        self.follows = nn.Linear(WIDTH, 2)

    def forward(self, ids, segment_ids):
        hidden = (ids == PAD)[:, None, None, :]
        states, _ = self.encoder(ids, hidden, extra=self.segments(segment_ids))
        return self.follows(self.pooler(states[:, 0]))


def inference_graph(bert):
    class Inference(nn.Graph):
        def __init__(self):
            super().__init__()
            self.bert = bert.eval()

        def build(self, ids, segment_ids):
            with flow.no_grad():
                return flow.softmax(self.bert(ids, segment_ids), dim=-1)

    return Inference()


def sentence_pairs():
    ids = flow.tensor([[1, 17, 23, 2, 31, 8, 2, PAD], [1, 44, 2, 9, 2, PAD, PAD, PAD]])
    return ids, flow.tensor([[0, 0, 0, 0, 1, 1, 1, 0], [0, 0, 0, 1, 1, 0, 0, 0]])


if __name__ == "__main__":
    flow.manual_seed(0)
    bert = Bert()
    if sys.argv[1:]:
        bert.load_state_dict(flow.load(sys.argv[1]))
    print(inference_graph(bert)(*sentence_pairs()).numpy())
