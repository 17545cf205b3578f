"""The jobs in eager PyTorch, on packed sequences. It has no CRF, so its taggers do without one."""

from functools import partial

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import rnn
from workloads import TAGS, WIDTH, WORDS, corpus, pad


def batches(batch_size, typical_length):
    for ids, lengths in corpus(batch_size, typical_length):
        yield [torch.from_numpy(array) for array in (*pad(ids, lengths), lengths)]


def pack(padded, lengths):
    return rnn.pack_padded_sequence(padded, lengths, batch_first=True, enforce_sorted=False)


def tagger():
    table, head = nn.Embedding(WORDS, WIDTH), nn.Linear(2 * WIDTH, TAGS)
    gru = nn.GRU(WIDTH, WIDTH, num_layers=2, bidirectional=True)
    return nn.ModuleList([table, gru, head]), lambda ids, n: head(gru(pack(table(ids), n))[0].data)


def serve(batch_size):
    scores = torch.inference_mode()(tagger()[1])
    return [partial(scores, ids, lengths) for ids, _, lengths in batches(batch_size, 20)]


def tag_one():
    return serve(1)


def tag_batch():
    return serve(64)


def train(model, loss, data):
    adam = torch.optim.Adam(model.parameters(), fused=True)

    def learn(*batch):
        adam.zero_grad()
        loss(*batch).backward()
        adam.step()

    return [partial(learn, *batch) for batch in data]


def train_tagger():
    model, scores = tagger()

    def loss(ids, _, lengths):
        return cross_entropy(scores(ids, lengths), pack(ids, lengths).data % TAGS)

    return train(model, loss, batches(64, 20))


def train_lstm():
    """Padded: PyTorch's fused LSTM takes no packed input, and is the faster way in spite of it."""
    table, head = nn.Embedding(WORDS, WIDTH), nn.Linear(2 * WIDTH, 2)
    lstm = nn.LSTM(WIDTH, 2 * WIDTH, batch_first=True)

    def loss(ids, real, lengths):
        states = torch.where(real[..., None], lstm(table(ids))[0], -1.0)
        return cross_entropy(head(states.amax(1)), lengths % 2)

    return train(nn.ModuleList([table, lstm, head]), loss, batches(32, 60))
