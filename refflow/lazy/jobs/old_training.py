"""The optimizer that `FunctionConfig.train` describes, in OneFlow's older spelling."""

from collections.abc import Callable, Mapping
from typing import Any

from refflow.core.errors import RefflowError
from refflow.lazy import optimizer
from refflow.lazy.framework.job import Job
from refflow.lazy.optimizer import grad_clipping, schedulers, warmup

_RENAMED = {"decay_batches": "steps", "warmup_batches": "steps"}
_RULES: dict[str, Callable[..., Any]] = {
    "naive_conf": lambda schedule, **rest: optimizer.SGDW(schedule, momentum=0, **rest),
    "momentum_conf": lambda schedule, beta=0.9, **rest: optimizer.SGDW(
        schedule, momentum=beta, **rest
    ),
    "adam_conf": optimizer.AdamW,
    "lazy_adam_conf": optimizer.LazyAdam,
    "lamb_conf": optimizer.LAMB,
    "lars_conf": optimizer.LARS,
    "rmsprop_conf": optimizer.RMSProp,
}
_DECAYS: dict[str, Callable[..., Any]] = {
    "cosine_conf": optimizer.CosineScheduler,
    "exponential_conf": optimizer.ExponentialScheduler,
    "inverse_time_conf": optimizer.InverseTimeScheduler,
    "linear_cosine_conf": optimizer.LinearCosineScheduler,
    "natural_exp_conf": optimizer.NaturalExpScheduler,
    "polynomial_conf": optimizer.PolynomialScheduler,
    "piecewise_constant_conf": lambda rate, **rest: optimizer.PiecewiseConstantScheduler(**rest),
    "piecewise_scaling_conf": lambda rate, boundaries, scales, warmup: (
        optimizer.PiecewiseConstantScheduler(boundaries, [rate * s for s in scales], warmup)
    ),
}
_WARMUPS: dict[str, Callable[..., Any]] = {
    "constant_conf": warmup.constant,
    "linear_conf": warmup.linear,
}


def built(
    choices: Mapping[str, Callable[..., Any]], conf: Mapping[str, Any], *args: Any, **more: Any
) -> Any:
    """What a dict with one key describes, as in `{"cosine_conf": {"decay_batches": 100}}`."""
    if len(conf) != 1 or not conf.keys() <= choices.keys():
        raise RefflowError(f"one of {', '.join(choices)} is needed here, not {list(conf)}")
    ((kind, fields),) = conf.items()
    return choices[kind](*args, **{_RENAMED.get(k, k): v for k, v in fields.items()}, **more)


def _optimizer(conf: Mapping[str, Any], rate: float, variables: list[str]) -> Any:
    conf = dict(conf)
    start = built(_WARMUPS, conf.pop("warmup_conf")) if "warmup_conf" in conf else None
    schedule = schedulers.LrScheduler(rate, warmup=start)
    if "learning_rate_decay" in conf:
        schedule = built(_DECAYS, conf.pop("learning_rate_decay"), rate, warmup=start)
    options: dict[str, Any] = {"variables": variables}
    if "clip_conf" in conf:
        clippings = {"clip_by_global_norm": grad_clipping.by_global_norm}
        options["grad_clipping"] = built(clippings, conf.pop("clip_conf"))
    if decay := conf.pop("weight_decay_conf", None):
        options["weight_decay"] = decay["weight_decay_rate"]
        for side in ("includes", "excludes"):
            options[f"weight_decay_{side}"] = decay.get(side, {}).get("pattern")
    return built(_RULES, conf, schedule, **options)


def configured_optimizer(job: Job) -> Any:
    """`secondary_lr` is the rate of the variables whose model name is "bias"."""
    train = job.desc.train
    if not {"primary_lr", "model_update_conf"} <= train.keys():
        raise RefflowError(
            f"{job.name} adds a loss, so it needs an optimizer's minimize, or the function "
            "options train.primary_lr and train.model_update_conf"
        )
    by_rate: dict[float, list[str]] = {}
    for name, use in job.variables.items():
        is_secondary = use.model_name == "bias" and "secondary_lr" in train
        by_rate.setdefault(train["secondary_lr" if is_secondary else "primary_lr"], []).append(name)
    members = [_optimizer(train["model_update_conf"], *group) for group in by_rate.items()]
    return optimizer.CombinedOptimizer(members, train.get("loss_scale_factor"))
