"""Estimating several measurements together, by what they have in common."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from fresnelops.solvers import Estimate, JointEstimate, Measurement, estimate, estimate_jointly
from fresnelops.solvers.channel.progress import note
from fresnelops.solvers.channel.tracking.snapshots import estimate_snapshots

Relation: TypeAlias = Literal["users", "same-user", "track"]


def estimate_together(measurements: Sequence[Measurement], relation: Relation, progress: bool = True) -> JointEstimate:
    """Of several "users" of one site; of the "same-user" with new gains; or of a "track", each from its past alone."""
    if relation == "users":
        return estimate_jointly(measurements, progress=progress)
    if relation == "same-user":
        return JointEstimate(estimate_snapshots(measurements), None)
    results: list[Estimate] = []
    for number, measurement in enumerate(measurements, 1):
        note(f"slot {number} of {len(measurements)}")
        results.append(estimate(measurement, prior=results[-1] if results else None, progress=progress))
    return JointEstimate(results, None)
