"""A C++ runtime-env agent for Ray, with plugins and per-worker limits."""

__all__ = ["DaemonSet", "StartError", "enable"]

TYPE_CHECKING = False  # Importing typing would slow every start of Python.
if TYPE_CHECKING:
    from rayenv._daemonset.handle import DaemonSet
    from rayenv._errors import StartError


def __getattr__(name: str) -> object:
    if name == "StartError":
        from rayenv._errors import StartError

        return StartError
    if name == "DaemonSet":
        from rayenv._daemonset.handle import DaemonSet

        return DaemonSet
    raise AttributeError(f"module 'rayenv' has no attribute {name!r}")


def enable() -> None:
    """Use rayenv for every Ray node that this process starts from now on.

    Call it before `ray.init()`. It has no effect on a cluster that is already running.
    """
    from rayenv import _switch

    _switch.switch_on()
