"""Calls drawn from the public strategies, the same ones in every run."""

import tempfile

from autoep.host.lookup import described_names
from autoep.testing.calls import Call, as_data
from autoep.testing.extra import configuration, hypothesis
from autoep.testing.extra import strategies as st
from autoep.testing.strategies import hosts, model_hints, workloads


def generated_calls(count: int) -> list[Call]:
    """So many calls, and some of them again so that each described host has one."""
    calls: list[Call] = []

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.data())
    def collect(data: st.DataObject) -> None:
        model = data.draw(model_hints())
        call = {"model": model, "host": data.draw(hosts()), **data.draw(workloads(model))}
        call["cache_dir"] = data.draw(st.sampled_from([None, "cache"]))
        calls.append({key: as_data(value) for key, value in call.items() if value is not None})

    with tempfile.TemporaryDirectory() as folder:  # or else Hypothesis leaves a folder in the working directory
        configuration.set_hypothesis_home_dir(folder)
        try:
            collect()
        finally:
            configuration.set_hypothesis_home_dir(None)
    return [*calls, *(call | {"host": name} for call, name in zip(calls[::-1], described_names(), strict=False))]
