"""What version_1.pickle holds: `pickle.dumps(stored())` under Mezzo 0.1."""

import copy

import mezzo
from mezzo import nn
from mezzo.models import BertConfig, BertForMaskedLM, LstmLm


def negated(module, args, output):
    return -output


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = LstmLm(3, 2, 1)
        sizes = {"hidden_size": 2, "num_attention_heads": 1, "intermediate_size": 2}
        self.bert = BertForMaskedLM(
            BertConfig(vocab_size=3, num_hidden_layers=1, max_position_embeddings=2, **sizes)
        )
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(3, 1, 2, 0.1, "gelu"), 1)
        self.body = nn.Sequential(
            nn.Conv1d(2, 2, 2, padding="same"), nn.SyncBatchNorm(2), nn.Tanh(), nn.AvgPool1d(2)
        )
        self.body[0].register_forward_hook(negated)
        self.gains = nn.ParameterList([mezzo.rand(1)])
        self.loss, self.shift = nn.BCEWithLogitsLoss(pos_weight=mezzo.rand(1)), 0.5

    def forward(self):
        ids = mezzo.tensor([[1, 2], [0, 1]])
        x = self.encoder(self.words(ids)[0] + 50 * self.bert(ids).logits)
        y = self.body(x) * self.gains[0] + self.shift
        return self.loss(y, mezzo.ones_like(y))


def losses(model, optimizer):
    seen = []
    for _ in range(3):
        optimizer.zero_grad()
        seen.append(model())
        seen[-1].backward()
        optimizer.step()
    return [loss.item() for loss in seen]


def stored():
    """A model and its optimizer in the middle of training, and the losses that follow."""
    model = Model().eval()
    pair = model, mezzo.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    losses(*pair)
    return *copy.deepcopy(pair), losses(*pair)
