"""A formula's structure with room for more levels, from arithmetic on its arrays alone.

A group's levels are alike in the prior. So the lines of a new level are those of the first one,
with columns of their own, and neither the compiler nor JAX is needed again.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.structure import GaussianTerms


def resized(
    terms: GaussianTerms, old: ContextSpec, new: ContextSpec, fields: Mapping[str, tuple[str, ...]]
) -> GaussianTerms:
    """``fields`` names the categories along the last axes of each Gaussian site."""
    columns = _Columns(terms, new, fields)
    stride, group_of, groups = np.zeros_like(terms.stride), terms.group_of.copy(), []
    lengths, entries, renumbered = [], [], []
    for t, old_stride in enumerate(terms.stride):
        read = sorted(np.flatnonzero(old_stride).tolist(), key=lambda j: -old_stride[j])
        old_span, span = (math.prod(spec.sizes[j] for j in read) for spec in (old, new))
        shape = (terms.start[t + 1] - terms.start[t]) // old_span, *(new.sizes[j] for j in read)
        group, *codes = np.indices(shape).reshape(len(shape), -1)
        line = terms.start[t] + old_span * group
        for place, (j, code) in enumerate(zip(read, codes, strict=True)):
            stride[t, j] = math.prod(shape[place + 2 :])
            line += old_stride[j] * np.where(code < old.sizes[j], code, 0)
        if group_of[t] >= 0:
            groups.append(terms.groups[group_of[t]] // old_span * span)
            group_of[t] = len(groups) - 1
        lengths.append(length := terms.first[line + 1] - terms.first[line])
        skipped = np.repeat(terms.first[line] - (length.cumsum() - length), length)
        entries.append(entry := skipped + np.arange(length.sum()))
        by_field = {j: np.repeat(code, length) for j, code in zip(read, codes, strict=True)}
        renumbered.append(columns.at(terms.column[entry], by_field))
    entry, scales = np.concatenate(entries), terms.scales
    return replace(
        terms,
        n_columns=int(columns.start[-1]),
        column_sites=columns.sites,
        start=np.cumsum([0, *map(len, lengths)]),
        group_of=group_of,
        groups=np.array(groups, np.int32).reshape(-1, terms.groups.shape[1]),
        stride=stride,
        first=np.concatenate([[0], *lengths]).cumsum(),
        column=np.concatenate(renumbered).astype(np.int32),
        feature=terms.feature[entry],
        loading=terms.loading[entry],
        scales=scales and replace(scales, kind=scales.kind[entry]),
        site_values=None,
    )


class _Columns:
    """The numbering of the columns, once each site's axes have their new sizes."""

    def __init__(
        self, terms: GaussianTerms, new: ContextSpec, fields: Mapping[str, tuple[str, ...]]
    ) -> None:
        self._old = terms.column_sites
        self._axes = [[new.names.index(x) for x in fields[name]] for name, _ in self._old]
        self.sites = tuple(
            (name, shape[: len(shape) - len(axes)] + tuple(new.sizes[j] for j in axes))
            for (name, shape), axes in zip(self._old, self._axes, strict=True)
        )
        self._old_start, self.start = (
            np.cumsum([0, *(math.prod(shape) for _, shape in sites)])
            for sites in (self._old, self.sites)
        )

    def at(self, old: Ints, codes: Mapping[int, Ints]) -> Ints:
        """The column of each ``old`` one's site and item, at these codes of the fields."""
        site, new = self._old_start.searchsorted(old, "right") - 1, np.empty(len(old), np.int64)
        for s in np.unique(site).tolist():
            ours, axes = site == s, self._axes[s]
            index = np.unravel_index(old[ours] - self._old_start[s], self._old[s][1] or (1,))
            index = (*index[: len(index) - len(axes)], *(codes[j][ours] for j in axes))
            new[ours] = self.start[s] + np.ravel_multi_index(index, self.sites[s][1] or (1,))
        return new
