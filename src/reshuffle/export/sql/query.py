"""Assemble the query: read the columns, sum the terms, and apply the inverse link."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import numpy as np

from reshuffle.export.sql.cells import (
    convert_to_ascii_lower,
    format_reference,
    format_required_number,
)
from reshuffle.export.sql.syntax import (
    INFINITY,
    Subqueries,
    format_case,
    format_chain,
    format_literal,
    format_number,
    format_select,
    format_sum,
    quote_name,
)
from reshuffle.export.sql.terms import TermFormatter
from reshuffle.export.terms import (
    find_used_features,
    get_offset_name,
    has_exposure,
    list_classes,
    list_column_names,
    list_terms,
)
from reshuffle.linear.losses import LOG
from reshuffle.models.model import Model

_MAXIMUM_GROUP_SIZE = 4  # the comparisons grow with its square, and the subqueries as it shrinks


def _check_distinct(names: Iterable[str]) -> None:
    """Raise for source columns that SQL would confuse, since its names ignore letter case."""
    first_names: dict[str, str] = {}
    for name in names:
        if (first := first_names.setdefault(convert_to_ascii_lower(name), name)) != name:
            raise ValueError(
                f"format='sql' cannot distinguish the columns {first!r} and {name!r}: rename one."
            )


def _generate_terms(model: Model, inputs: Subqueries) -> Iterator[tuple[list[str], Iterable[bool]]]:
    """Yield each term's expression for each output, and whether the output needs it."""
    if schema := model.schema:
        _check_distinct(schema.required_names)
        terms = list_terms(model)
        formatter = TermFormatter(schema, terms, inputs)
        yield from ((formatter.format_term(term), term.coef.any(axis=0)) for term in terms)
    else:
        _check_distinct(map(str, model.column_names or ()))
        indices = np.flatnonzero(find_used_features(model))
        rows = model.coef.T[indices].tolist()
        for name, row in zip(list_column_names(model, indices), rows, strict=True):
            value = inputs.add_column("number", format_required_number(name))
            yield [f"{format_number(x)} * {value}" for x in row], map(bool, row)
    if offset_name := get_offset_name(model):
        offset = inputs.add_column("offset", format_required_number(offset_name))
        if has_exposure(model):
            offset = format_case([(f"{offset} > 0", f"ln({offset})")])
        yield [offset] * len(model.coef), [True] * len(model.coef)


def _add_linear_predictors(model: Model, inputs: Subqueries, outputs: Subqueries) -> list[str]:
    sums = [[format_number(intercept)] for intercept in model.intercept]
    for expressions, is_needed in _generate_terms(model, inputs):
        for operands, expression, is_nonzero in zip(sums, expressions, is_needed, strict=True):
            operands += [expression] * bool(is_nonzero)
    return [outputs.add_column("score", format_sum(operands, "\n    + ")) for operands in sums]


def _format_if_finite(expression: str, scores: Sequence[str]) -> str:
    return format_case([(f"abs({format_sum(scores)}) < {INFINITY}", expression)])


def _format_maximum(names: Sequence[str]) -> str:
    """SQLite's max(a, b) is DuckDB's greatest(a, b), and neither engine has the other's."""
    clauses = [
        (" AND ".join(f"{name} >= {other}" for other in names[k + 1 :]), name)
        for k, name in enumerate(names[:-1])
    ]
    return format_case(clauses, names[-1]) if clauses else names[0]


def _add_maximum(subqueries: Subqueries, scores: Sequence[str]) -> str:
    """Add the largest of `scores`, which is NULL unless all are finite."""
    names = scores
    while len(names) > _MAXIMUM_GROUP_SIZE:
        groups = batched(names, _MAXIMUM_GROUP_SIZE, strict=False)
        names = [subqueries.add_column("top", _format_maximum(group), *group) for group in groups]
    return subqueries.add_column("top", _format_if_finite(_format_maximum(names), scores), *names)


def _list_results(model: Model, scores: list[str], outputs: Subqueries) -> list[tuple[str, str]]:
    """Return the name and the expression of each column of the result."""
    if (classes := list_classes(model)) is None:
        names = [f"prediction_{k}" for k in range(len(scores))] if scores[1:] else ["prediction"]
        means = [f"exp({score})" if model.loss.link == LOG else score for score in scores]
        return [
            (n, _format_if_finite(m, [s])) for n, m, s in zip(names, means, scores, strict=True)
        ]
    if len(scores) == 1:
        scores = [outputs.add_column("score", format_number(0)), *scores]
    top = _add_maximum(outputs, scores)
    labels = zip(scores, map(format_literal, classes), strict=True)
    results = [("prediction", format_case(labels, operand=top))]
    if model.has_probabilities:
        odds = [f"exp({score} - {top})" for score in scores]
        total = outputs.add_column("total", format_sum(odds), top)
        pairs = zip(classes, odds, strict=True)
        results += [(f"probability_{label}", f"{value} / {total}") for label, value in pairs]
    return results


def format_query(model: Model, keep: Sequence[str] = ()) -> str:
    """Return a SELECT from the table `data`, whose first columns are those that `keep` names."""
    inputs, outputs, columns = Subqueries(), Subqueries(), []
    for name in keep:
        value = inputs.add_column("kept", format_reference(name))
        columns.append((name, outputs.add_column("copy", value)))
    results = _list_results(model, _add_linear_predictors(model, inputs, outputs), outputs)
    result_names = {convert_to_ascii_lower(name) for name, _ in results}
    if duplicates := [name for name in keep if convert_to_ascii_lower(name) in result_names]:
        raise ValueError(f"keep names {duplicates[0]!r}, which is also a column of the result.")
    select_list = [f"{value} AS {quote_name(name)}" for name, value in columns + results]
    source = format_chain(
        [*inputs.generate_select_lists(), *outputs.generate_select_lists()], "data"
    )
    return format_select(select_list, source) + "\n"
