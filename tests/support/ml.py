"""What the ML tests and the ML benchmarks share."""

from support.common import CHECKOUT, until

MODEL = str(CHECKOUT / "build/minilm")
# Serve's autoscaling_config for a deployment that soon drops to no replicas.
SCALE_TO_ZERO = {
    "min_replicas": 0,
    "downscale_delay_s": 1,
    "look_back_period_s": 1,
    "metrics_interval_s": 0.5,
}


def await_no_replicas(deployment):
    from ray import serve

    def replica_counts():
        return serve.status().applications["default"].deployments[deployment].replica_states

    until(lambda: not any(replica_counts().values()))
