"""The name under which a GPU predictor that the first release pickled finds its plans."""

from refluid.runtime.plan import Plan

DevicePlan = Plan
