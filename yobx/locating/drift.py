"""A run of an ONNX graph on its own values, which shows how errors add up."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from yobx.locating.stepping import Site
from yobx.locating.survey import Link, Survey
from yobx.parity.comparison import Tolerance, deviation
from yobx.parity.tape import Value, steps_behind


def free_run(survey: Survey, tolerance: Tolerance, mended: Collection[Link] = ()) -> dict[Link, Link]:
    """For each link of the survey that the run reaches, what it is there. The `mended` ones add no error."""
    by_site, found = {link.site: link for link in survey.links}, dict[Link, Link]()

    def observe(site: Site, value: Value) -> None:
        if (link := by_site.get(site)) is None:
            return
        if link in mended and value.is_array and value.data.shape == link.got.shape:
            with np.errstate(all="ignore"):
                value.data = np.asarray(value.data + np.nan_to_num(link.want - link.got))
        if not link.theirs.is_random:
            error, agrees = deviation(value.data, link.want, tolerance)
            is_kept = not agrees or site.node is None
            found[link] = replace(link, got=value.data if is_kept else None, error=error, agrees=agrees)

    survey.stepper.run(observe)
    return found


def lasting(survey: Survey, free: Mapping[Link, Link], failing: Collection[int]) -> list[Link]:
    """The links whose errors stay outside the tolerance all the way to an output.

    Others are harmless, such as that of a mean of centred values, which is nothing but rounding.
    """
    off = [link for link in survey.links if link in free and not free[link].agrees]
    outputs = [link for link in off if link.site.node is None and link.site.position in failing]
    right = {link.theirs for link in free} - {link.theirs for link in off}
    steps = set(steps_behind((link.theirs for link in outputs), right))
    return [link for link in off if link in outputs or (link.site.node is not None and link.theirs.step in steps)]
