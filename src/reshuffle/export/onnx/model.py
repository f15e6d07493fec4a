"""Assemble the ONNX model: declare the inputs, sum the terms, and apply the inverse link."""

from collections.abc import Iterator

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from reshuffle import __version__
from reshuffle.export.onnx.graph import ML_DOMAIN, Graph
from reshuffle.export.onnx.terms import TermBuilder
from reshuffle.export.terms import (
    create_unique_name,
    find_used_features,
    get_offset_name,
    has_exposure,
    list_classes,
    list_column_names,
    list_terms,
)
from reshuffle.features.transforms.text import Text
from reshuffle.linear.losses import LOG
from reshuffle.models.model import Model

# The oldest versions that have the operators, so that older runtimes load the model.
_OPERATOR_SETS = helper.make_opsetid("", 20), helper.make_opsetid(ML_DOMAIN, 2)
_OUTPUT_NAMES = {"prediction", "probabilities"}
_ROWS = "rows"
_DESCRIPTION = (
    "A missing value is NaN or the empty string. A duration is in seconds. A date is in seconds "
    "since 1970: in UTC if the training values had a time zone, and else on their own clock."
)


class _ModelBuilder:
    def __init__(self, model: Model) -> None:
        self.model, self.outputs = model, list[ValueInfoProto]()
        self.inputs: dict[str, ValueInfoProto] = {}
        names = model.schema.required_names if model.schema else model.column_names or ()
        self.reserved_names = {*map(str, names), *_OUTPUT_NAMES}
        self.graph = Graph.create_root(self.reserved_names)

    def add_input(self, name: str, element_type: int, *column_counts: int) -> str:
        if name in _OUTPUT_NAMES or not name:
            name = create_unique_name(name, self.reserved_names)
        self.inputs[name] = helper.make_tensor_value_info(
            name, element_type, (_ROWS, *column_counts)
        )
        return name

    def add_output(self, name: str, value: str, element_type: int, *column_counts: int) -> None:
        self.graph.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(
            helper.make_tensor_value_info(name, element_type, (_ROWS, *column_counts))
        )

    def generate_terms(self) -> Iterator[str]:
        """Even a model with no nonzero coefficient has an input, which gives the row count."""
        model, graph = self.model, self.graph
        if schema := model.schema:
            terms = list_terms(model)
            yield from map(TermBuilder(schema, terms, graph, self.add_input).add_term, terms)
            if not terms:
                first = schema.list_transforms()[0]
                is_string = isinstance(first, Text) or first.columns[0] in schema.categorical
                self.add_input(
                    first.columns[0], TensorProto.STRING if is_string else TensorProto.DOUBLE
                )
        else:
            is_used = find_used_features(model)
            is_used[0] |= not is_used.any()
            indices = np.flatnonzero(is_used)
            if model.column_names:
                names = list_column_names(model, indices)
                columns = [graph.add_column(self.add_input(x, TensorProto.DOUBLE)) for x in names]
                matrix = graph.add_node("Concat", *columns, axis=1)
            else:
                matrix = self.add_input("X", TensorProto.DOUBLE, len(is_used))
                if not is_used.all():
                    matrix = graph.add_node("Gather", matrix, indices, axis=1)
            yield graph.add_node("MatMul", matrix, model.coef.T[indices])
        if offset_name := get_offset_name(model):
            offset = graph.add_column(self.add_input(offset_name, TensorProto.DOUBLE))
            yield graph.add_node("Log", offset) if has_exposure(model) else offset

    def add_linear_predictors(self) -> str:
        graph, terms = self.graph, list(self.generate_terms())
        shape = graph.add_node("Shape", next(iter(self.inputs)), end=1)
        shape = graph.add_node("Concat", shape, [1], axis=0)
        total = graph.add_node("Expand", self.model.intercept, shape)
        for term in terms:
            total = graph.add_node("Add", total, term)
        return total

    def add_means(self, scores: str) -> None:
        means = self.graph.add_node("Exp", scores) if self.model.loss.link == LOG else scores
        if (target_count := len(self.model.coef)) > 1:
            return self.add_output("prediction", means, TensorProto.DOUBLE, target_count)
        self.add_output(
            "prediction", self.graph.add_node("Squeeze", means, [1]), TensorProto.DOUBLE
        )

    def add_classes(self, scores: str) -> None:
        graph, classes = self.graph, np.array(list_classes(self.model))
        if len(self.model.coef) == 1:
            scores = graph.add_node("Pad", scores, [0, 1, 0, 0])  # the first class has score 0
        indices = graph.add_node("ArgMax", scores, axis=1, keepdims=0)
        # A label cannot be NaN, so a row without a score gets an index that makes the run fail.
        total = graph.add_node("MatMul", scores, np.zeros(len(classes)))
        indices = graph.add_node("Where", graph.add_node("IsNaN", total), len(classes), indices)
        labels = graph.add_node("Gather", classes, indices, name="reject_non_finite_input")
        self.add_output("prediction", labels, graph.constants[-1].data_type)
        if self.model.has_probabilities:
            probabilities = graph.add_node("Softmax", scores, axis=1)
            self.add_output("probabilities", probabilities, TensorProto.DOUBLE, len(classes))


def build_onnx_model(model: Model) -> ModelProto:
    builder = _ModelBuilder(model)
    add_outputs = builder.add_classes if model.loss.is_classification else builder.add_means
    add_outputs(builder.add_linear_predictors())
    graph, inputs = builder.graph, list(builder.inputs.values())
    return helper.make_model_gen_version(
        helper.make_graph(graph.nodes, model.estimator, inputs, builder.outputs, graph.constants),
        opset_imports=_OPERATOR_SETS,
        doc_string=_DESCRIPTION,
        producer_name="reshuffle",
        producer_version=__version__,
    )
