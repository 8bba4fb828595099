"""Matrix products."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from woodstar.compiler.builder.sparse import Sparse
from woodstar.compiler.builder.tensor import Tensor, TensorLike
from woodstar.compiler.ir.dots import MatMul
from woodstar.compiler.ir.sizes import Size, broadcast_size, product
from woodstar.errors import WoodstarError

# Labels for the axes that `...` stands for, the last axis last.
_UNNAMED = "76543210"


class _Term(NamedTuple):
    tensor: Tensor
    labels: str

    @property
    def sizes(self) -> dict[str, Size]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))


class Products(Sparse):
    def matmul(self, a: TensorLike, b: TensorLike) -> Tensor:
        a, b = self._promote([a, b])
        if not a.ndim or not b.ndim:
            raise WoodstarError(f"A {a} and a {b} have no matrix product.")
        if b.ndim == 1:
            return self.squeeze(self.matmul(a, b[:, None]), -1)
        if a.ndim == 1:
            return self.squeeze(self.matmul(a[None], b), -2)
        inner = self.same_size(a.shape[-1], b.shape[-2], "inner sizes of a matrix product")
        a, b = self._view(a, (*a.shape[:-1], inner)), self._view(b, (*b.shape[:-2], inner, b.shape[-1]))
        stack = self.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        b = self._view(b, b.shape[-2:]) if product(b.shape[:-2]) == 1 else self.broadcast_to(b, stack + b.shape[-2:])
        return self._one(MatMul, self.broadcast_to(a, stack + a.shape[-2:]), b)

    def einsum(self, equation: str, *operands: TensorLike) -> Tensor:
        """Operands are multiplied from left to right."""
        given, arrow, wanted = equation.replace(" ", "").partition("->")
        spellings = given.split(",")
        if len(spellings) != len(operands) or not all(
            re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", s) for s in spellings
        ):
            raise WoodstarError(f"{equation!r} is not an equation for {len(operands)} operands.")
        terms = []
        for tensor, spelling in zip(self._promote(operands), spellings, strict=True):
            unnamed = tensor.ndim - len(spelling.replace("...", ""))
            terms.append(_Term(tensor, spelling.replace("...", _UNNAMED[len(_UNNAMED) - unnamed :])))
        counts = Counter("".join(term.labels for term in terms))
        if not arrow:
            wanted = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label.isalpha()))
        wanted = wanted.replace("...", "".join(label for label in _UNNAMED if label in counts))
        if any(x.ndim != len(labels) for x, labels in terms) or len(wanted) != len(counts.keys() & wanted):
            raise WoodstarError(f"{equation!r} doesn't fit {[term.tensor for term in terms]}.")
        result, *rest = map(self._diagonal, terms)
        for index, term in enumerate(rest):
            result = self._contract(result, term, wanted + "".join(later.labels for later in rest[index + 1 :]))
        return self._arranged(self._summed(result, wanted), wanted)

    def _arranged(self, term: _Term, labels: str) -> Tensor:
        return self.transpose(term.tensor, [term.labels.index(label) for label in labels])

    def _summed(self, term: _Term, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
        return _Term(self.sum(term.tensor, axes), "".join(label for label in term.labels if label in kept))

    def _diagonal(self, term: _Term) -> _Term:
        x, labels = term
        for label in dict.fromkeys(labels):
            while (first := labels.index(label)) != (last := labels.rindex(label)):
                x = self.moveaxis(self.moveaxis(x, last, -1), first, -1)
                size = self.same_size(x.shape[-1], x.shape[-2], "sizes of a diagonal")
                x = self.take(self._view(x, (*x.shape[:-2], size * size)), self.arange(size) * (size + 1), -1)
                labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
        return _Term(x, labels)

    def _contract(self, a: _Term, b: _Term, needed: str) -> _Term:
        a, b = self._summed(a, needed + b.labels), self._summed(b, needed + a.labels)
        shared = [label for label in a.labels if label in b.labels]
        stack, inner = ("".join(label for label in shared if (label in needed) == kept) for kept in (True, False))
        rows, columns = ("".join(label for label in term.labels if label not in shared) for term in (a, b))
        sizes = a.sizes | b.sizes | {label: broadcast_size(a.sizes[label], b.sizes[label]) for label in shared}

        def matrices(term: _Term, *groups: str) -> Tensor:
            x = self.broadcast_to(self._arranged(term, "".join(groups)), [sizes[label] for label in "".join(groups)])
            return self._view(x, tuple(product(sizes[label] for label in group) for group in groups))

        result = self.matmul(matrices(a, stack, rows, inner), matrices(b, stack, inner, columns))
        labels = stack + rows + columns
        return _Term(self._view(result, tuple(sizes[label] for label in labels)), labels)
