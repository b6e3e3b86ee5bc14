"""MOLEMAN's plain search: the rows nearest to a mention, by cosine alone."""

import numpy as np

from knowlink.data.arrays import Array
from knowlink.data.documents import Candidate
from knowlink.link.rank.answers import candidates
from knowlink.link.rank.retrieval import name_vectors
from knowlink.link.store.entries import NIL, Kind
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.text.names import read_name
from knowlink.link.text.sites import Site
from knowlink.link.views import Views


def top_rows(entities: Array, cosines: Array, count: int, per_entity: bool) -> Array:
    """Return the places of the best rows, or of the best entities' best rows."""
    order = np.argsort(-cosines, kind="stable")
    if per_entity:
        order = order[np.sort(np.unique(entities[order], return_index=True)[1])]
    return order[:count]


def nearest(snapshot: Snapshot, views: Views, site: Site, count: int, per_entity: bool) -> list[Candidate]:
    """Compare the site's name with the knowledge base's, and its span with labelled mentions and descriptions."""
    name, span = name_vectors(snapshot, views, [read_name(site.wording.name)]), views.full([site])[:, 0]
    width = 4 * count
    while True:
        _, names, name_cosines = snapshot.nearest_names(name, width)
        _, ids, context_cosines = snapshot.nearest_contexts(span, width)
        owners, row_ids, rows = snapshot.rows_of(names)
        listed, contexts = rows["kind"] <= Kind.ALIAS, snapshot.take("contexts", ids)
        alive = snapshot.visible(contexts) & (contexts["entity"] != NIL)
        entities = np.concatenate([rows["entity"][listed], contexts["entity"][alive]])
        cosines = np.concatenate([name_cosines[owners[listed]], context_cosines[alive]])
        best = top_rows(entities, cosines, count, per_entity)
        # A search that came back full may have cut off rows that are better than the last one kept.
        cut = [found[-1] for found in (name_cosines, context_cosines) if len(found) == width]
        if not cut or (len(best) == count and cosines[best[-1]] >= max(cut)):
            evidence = np.concatenate([row_ids[listed], ids[alive]])[best]
            quoted = np.where(best >= listed.sum(), evidence, -1)
            return candidates(snapshot, entities[best], np.clip(cosines[best], -1, 1), evidence, quoted)
        width *= 4
