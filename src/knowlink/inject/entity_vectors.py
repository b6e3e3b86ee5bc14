"""Where ERNIE-THU's entity vectors come from."""

from knowlink.formats.files import PathLike
from knowlink.graph import embedding, transe
from knowlink.graph.triples import Graph, triples_of
from knowlink.graph.vectors import Vectors
from knowlink.inject.knowledge import Knowledge

NEEDS_VECTORS = "needs --vectors, or a --kb with relations or types"

_QUICK = transe.Settings(dimensions=100, epochs=10)


def entity_vectors(path: PathLike | None, kb: Knowledge, notes: list[str]) -> Vectors | None:
    """Read the result of `embed`; or else train some on the knowledge base, if it has a graph, and note that."""
    if path is not None:
        return Vectors.read(path)
    graph = Graph(triples_of(kb.values()))
    if not len(graph.rows):
        return None
    notes.append("the entity vectors come from a short TransE run on the knowledge base; `embed` makes better ones")
    # On a CPU, so that a resumed run and each process get the very same vectors.
    embedding.fit(model := embedding.new_model(graph, _QUICK, "cpu"), graph.rows)
    return model.vectors()
