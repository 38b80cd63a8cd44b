"""Whole rows taken apart."""

from msgspec.structs import asdict

from tests.service.worker.helpers import status


def halves_of(rows, first_id=0):
    """The rows without their label, and the labels, with ids."""
    numbered = list(enumerate(rows, first_id))
    features = [{k: v for k, v in row.items() if k != "y"} | {"id": n} for n, row in numbered]
    return features, [{"id": n, "y": row["y"]} for n, row in numbered]


def counts(store):
    """Those that are not zero."""
    found = status(store).late_labels
    return {name: count for name, count in asdict(found).items() if count} if found else {}
