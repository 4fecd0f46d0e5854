"""Small models of kinds that the benchmarks lack, written as a PyTorch user would."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(cin, cout):
            return nn.Sequential(
                nn.Conv2d(cin, cout, 3, padding="same"),
                nn.GroupNorm(2, cout),
                nn.LeakyReLU(0.1, inplace=True),
            )

        self.down, self.middle, self.merge = block(3, 4), block(4, 8), block(16, 4)
        self.up, self.head = nn.ConvTranspose2d(8, 4, 2, stride=2), nn.Conv2d(4, 3, 1)

    def forward(self, images, labels):
        skip = self.down(images)
        low = self.middle(F.max_pool2d(skip, 2))
        smooth = F.interpolate(low, size=skip.shape[-2:], mode="bilinear", align_corners=False)
        logits = self.head(self.merge(torch.cat([skip, self.up(low), smooth], dim=1)))
        truth = F.one_hot(labels, 3).permute(0, 3, 1, 2).type_as(logits)
        probabilities = torch.softmax(logits, dim=1)
        dice = (
            2
            * (probabilities * truth).sum((2, 3))
            / (probabilities + truth).sum(dim=(2, 3)).clamp(min=1e-6)
        )
        return F.cross_entropy(logits, labels, label_smoothing=0.1) + 1 - dice.mean()

    @staticmethod
    def batch():
        return torch.randn(2, 3, 8, 12), torch.randint(0, 3, (2, 8, 12))


class Gpt(nn.Module):
    def __init__(self, width=16, heads=2, length=7):
        super().__init__()
        self.heads = heads
        self.parts = nn.ModuleDict(
            dict(
                word=nn.Embedding(19, width),
                place=nn.Embedding(length, width),
                norm=nn.LayerNorm(width),
            )
        )
        self.mix, self.out = nn.Linear(width, 3 * width), nn.Linear(width, 19, bias=False)
        self.block = nn.TransformerEncoderLayer(
            width, heads, 32, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.out.weight = self.parts.word.weight
        self.register_buffer(
            "causal", torch.tril(torch.ones(length, length)).view(1, 1, length, length)
        )
        self.apply(
            lambda m: nn.init.normal_(m.weight, std=0.2) if isinstance(m, nn.Linear) else None
        )

    def forward(self, words, targets):
        n, length = words.size()
        x = self.parts.word(words) + self.parts.place(
            torch.arange(0, length, dtype=torch.long, device=words.device)
        )
        q, k, v = (
            part.view(n, length, self.heads, -1).transpose(1, 2)
            for part in self.mix(x).split(x.size(-1), dim=2)
        )
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        scores = scores.masked_fill(self.causal[:, :, :length, :length] == 0, float("-inf"))
        x = x + torch.einsum("bhqk,bhkd->bqhd", F.softmax(scores, dim=-1), v).reshape(n, length, -1)
        x = self.block(x, src_mask=self.causal[0, 0] == 0)
        logits = self.out(self.parts.norm(x))
        return F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)

    @staticmethod
    def batch():
        return torch.randint(19, (3, 7)), torch.randint(-1, 19, (3, 7))


class Tagger(nn.Module):
    """A bidirectional LSTM under a conditional random field."""

    def __init__(self):
        super().__init__()
        self.word, self.score = nn.Embedding(19, 6, padding_idx=0), nn.Linear(10, 4)
        self.lstm = nn.LSTM(6, 5, num_layers=2, bidirectional=True, batch_first=True)
        self.transitions = nn.Parameter(torch.randn(4, 4))

    def forward(self, words, tags):
        mask = words.ne(0)
        packed = pack_padded_sequence(
            self.word(words), mask.sum(1).cpu(), batch_first=True, enforce_sorted=False
        )
        scores = self.score(pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0])
        gold = scores.gather(2, tags.unsqueeze(-1)).squeeze(-1)[mask].sum()
        gold = gold + (self.transitions[tags[:, :-1], tags[:, 1:]] * mask[:, 1:]).sum()
        total = scores[:, 0]
        for t in range(1, words.shape[1]):
            moved = torch.logsumexp(total.unsqueeze(2) + self.transitions, dim=1) + scores[:, t]
            total = torch.where(mask[:, t, None], moved, total)
        return (total.logsumexp(1).sum() - gold) / len(words)

    @staticmethod
    def batch():
        words = torch.randint(1, 19, (3, 5)) * (torch.arange(5) < torch.tensor([[3], [5], [2]]))
        return words, torch.randint(4, (3, 5))


class Mobile(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.Hardswish(inplace=True)
        )
        self.depthwise = nn.Sequential(
            nn.Conv2d(8, 8, 5, padding=2, groups=8, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU6(inplace=True),
        )
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(8, 2, 1),
            nn.SiLU(),
            nn.Conv2d(2, 8, 1),
            nn.Hardsigmoid(),
        )
        self.classify = nn.Linear(32, 5)

    def forward(self, images, labels):
        x = self.stem(images)
        y = self.depthwise(x)
        y = y * self.excite(y)
        y += x
        y = F.avg_pool2d(y, 3)
        return F.nll_loss(
            F.log_softmax(self.classify(F.relu(y.view(y.size(0), -1))), dim=1), labels
        )

    @staticmethod
    def batch():
        return torch.randn(4, 3, 12, 12), torch.randint(5, (4,))
