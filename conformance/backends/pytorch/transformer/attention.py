"""Attention through `scaled_dot_product_attention`, and rotary embeddings as complex products."""

from __future__ import annotations

from typing import Any

from conformance.backends.pytorch._table import F, Tensor, chained, torch, translates


@translates
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor = None,
    *,
    scale: float | None,
    causal: str,
    offset: int,
) -> Tensor:
    queries, keys = query.shape[2], key.shape[2]
    diagonal = offset + (keys - queries) * (causal == "bottom_right")
    is_causal = causal != "none" and mask is None and diagonal == 0
    if causal != "none" and not is_causal:
        is_seen = torch.ones([queries, keys], dtype=torch.bool).tril(diagonal)
        if mask is None or mask.dtype == torch.bool:
            mask = is_seen if mask is None else mask & is_seen
        else:
            mask = torch.where(is_seen, mask, -torch.inf)
    options = {"is_causal": is_causal, "scale": scale, "enable_gqa": key.shape[1] != query.shape[1]}
    return F.scaled_dot_product_attention(query, key, value, mask, **options)


@translates
def packed_attention(
    query: Tensor, key: Tensor, value: Tensor, *others: Tensor, **attrs: Any
) -> Tensor:
    """One call for each sequence."""
    starts, key_starts, lengths = (x.tolist() for x in others[:3])
    most = attrs.pop("max_queries"), attrs.pop("max_keys")
    y = torch.zeros([*query.shape[:2], value.shape[2]], dtype=query.dtype)
    for at, length in enumerate(lengths):
        rows, keys = slice(*starts[at : at + 2]), slice(key_starts[at], key_starts[at] + length)
        count = rows.stop - rows.start
        if count > most[0] or length > most[1]:
            raise ValueError("a sequence is longer than the longest")
        own = (x.transpose(0, 1)[None] for x in (query[rows], key[keys], value[keys]))
        bias = (x[at % len(x), :, :count, :length][None] for x in others[3:])
        y[rows] = attention(*own, *bias, **attrs)[0].transpose(0, 1)
    return y


def _pairs(x: Tensor, pairing: str, sections: int) -> Tensor:
    """[..., sections, pairs, 2]."""
    if pairing == "neighbours":
        return x.unflatten(-1, (sections, -1, 2))
    return x.unflatten(-1, (sections, 2, -1)).transpose(-1, -2)


def _in_place_of(x: Tensor, pairs: Tensor, pairing: str) -> Tensor:
    turned = (pairs if pairing == "neighbours" else pairs.transpose(-1, -2)).flatten(-3)
    return torch.cat([turned, x[..., turned.shape[-1] :]], -1)


@translates
@chained
def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, pairing: str, sections: int) -> Tensor:
    """A pair's two elements may have different angles, so each takes part of its own product."""
    own, cos, sin = (_pairs(y, pairing, sections) for y in (x[..., : cos.shape[-1]], cos, sin))
    turned = torch.complex(own[..., :1], own[..., 1:]) * torch.complex(cos, sin)
    return _in_place_of(x, torch.stack([turned[..., 0].real, turned[..., 1].imag], -1), pairing)


@translates
@chained
def rotary_embedding_at(
    x: Tensor, positions: Tensor, base: float, pairing: str, size: int | None
) -> Tensor:
    if size is not None and size > x.shape[-1]:
        raise ValueError("x is narrower than the part that turns")
    own = _pairs(x[..., :size], pairing, positions.shape[-1])
    count = own.shape[-2]
    angles = positions[..., None] / base ** (torch.arange(count, dtype=x.dtype) / count)
    turned = torch.complex(*own.unbind(-1)) * torch.polar(torch.ones_like(angles), angles)
    return _in_place_of(x, torch.stack([turned.real, turned.imag], -1), pairing)
