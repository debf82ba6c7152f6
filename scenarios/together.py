"""Estimating several measurements together, by what they have in common."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from fresnelops.solvers import Estimate, JointEstimate, Measurement, estimate, estimate_jointly
from fresnelops.solvers.channel.progress import note

Relation: TypeAlias = Literal["users", "same-user", "track"]


def estimate_together(measurements: Sequence[Measurement], relation: Relation, progress: bool = True) -> JointEstimate:
    """Of several "users" of one site; of the "same-user" with new gains; or of a "track", each from its past alone."""
    if relation != "track":
        return estimate_jointly(measurements, same_user=relation == "same-user", progress=progress)
    results: list[Estimate] = []
    for number, measurement in enumerate(measurements, 1):
        note(f"slot {number} of {len(measurements)}")
        results.append(estimate(measurement, prior=results[-1] if results else None, progress=progress))
    return JointEstimate(results, None)
