"""`flow.model`: a training loop that builds its jobs from the methods of a `Model`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.errors import RefflowError
from refflow.io.writing import PathLike
from refflow.lazy import checkpoint
from refflow.lazy.framework.session import restart_session
from refflow.lazy.jobs.function_config import FunctionConfig
from refflow.lazy.jobs.global_function import global_function
from refflow.lazy.typing import Numpy


class DataModule:
    """`forward` runs inside the job, and gives the blobs of a batch."""

    def forward(self, step_idx: int = 0, optimizer_idx: int = 0) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: int) -> Any:
        return self.forward(*args)


class NumpyDataModule(DataModule):
    """`forward` runs at each step, and gives a tuple of arrays."""


class TrainingConfig:
    def __init__(self) -> None:
        self.exe_cfg = FunctionConfig()
        self.data: DataModule | None = None

    def config_execution(self, exe_cfg: FunctionConfig) -> None:
        self.exe_cfg = exe_cfg

    def config_data(self, data: DataModule) -> None:
        self.data = data


def _interval(steps: int) -> int:
    if not isinstance(steps, int) or steps < 1:
        raise RefflowError(f"an interval is a positive number of steps, not {steps!r}")
    return steps


class ValidationConfig(TrainingConfig):
    step_interval = 10

    def config_step_interval(self, step_interval: int = 1) -> None:
        self.step_interval = _interval(step_interval)


class CheckpointConfig:
    load_dirpath: PathLike | None = None
    save_dirpath: PathLike | None = None
    save_step_interval = 1

    def config_load(self, dirpath: PathLike) -> None:
        self.load_dirpath = dirpath

    def config_save(self, dirpath: PathLike, step_interval: int = 1) -> None:
        """Each checkpoint goes to `dirpath`, followed by a dash and the step."""
        self.save_dirpath, self.save_step_interval = dirpath, _interval(step_interval)


class Callback:
    def on_training_step_end(self, outputs: Any, step_idx: int = 0, optimizer_idx: int = 0) -> None:
        pass

    def on_validation_step_end(self, outputs: Any, step_idx: int = 0) -> None:
        pass


def _stepper(
    name: str, kind: str, config: TrainingConfig, body: Callable[[Any], Any], optimizer_idx: int = 0
) -> Callable[[int], Any]:
    """Declares a job around `body`, and gives the function that runs it for a step."""
    if (data := config.data) is None:
        raise RefflowError(f"{name} has no data: call config_data")
    is_fed = isinstance(data, NumpyDataModule)
    first = tuple(map(np.asarray, data(0, optimizer_idx))) if is_fed else ()

    def job(*batch: Any) -> Any:
        return body(batch if is_fed else data(0, optimizer_idx))

    parameters = [
        inspect.Parameter(
            f"batch{number}",
            inspect.Parameter.POSITIONAL_ONLY,
            annotation=Numpy.Placeholder(array.shape, dtypes.of_array(array)),
        )
        for number, array in enumerate(first)
    ]
    job.__name__, vars(job)["__signature__"] = name, inspect.Signature(parameters)
    run = global_function(kind, config.exe_cfg)(job)
    return lambda step: run(*(data(step, optimizer_idx) if step and is_fed else first)).get()


class Model:
    """Subclasses define `training_step` and `configure_optimizers`, and `validation_step`."""

    def __init__(self, *args: Any, is_deprecated_function_style: bool = True) -> None:
        if not is_deprecated_function_style:
            raise RefflowError("a Model builds lazy jobs; for eager modules, use refflow.eager")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def training_step(self, batch: Any, optimizer_idx: int) -> Any:
        """The loss, or a tuple that begins with it."""
        raise NotImplementedError(f"{type(self).__name__} has no training_step method")

    def validation_step(self, batch: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no validation_step method")

    def configure_optimizers(self) -> Any:
        """An optimizer, or several, each of which gets a job."""
        raise NotImplementedError(f"{type(self).__name__} has no configure_optimizers method")

    def fit(
        self,
        training_config: TrainingConfig | None = None,
        validation_config: ValidationConfig | None = None,
        checkpoint_config: CheckpointConfig | None = None,
        callbacks: Callback | Sequence[Callback] | None = None,
        max_steps: int = 100,
    ) -> None:
        if training_config is None and validation_config is None:
            raise RefflowError("fit needs a training_config or a validation_config")
        restart_session()
        listeners = [callbacks] if isinstance(callbacks, Callback) else callbacks or []
        trainers = self._trainers(training_config) if training_config else []
        if validation_config:
            name = f"{type(self).__name__}_Model_eval_job"
            validate = _stepper(name, "predict", validation_config, self.validation_step)
        files = checkpoint_config or CheckpointConfig()
        if files.load_dirpath:
            checkpoint.load_variables(checkpoint.get(files.load_dirpath))
        for step in range(max_steps):
            for number, train in enumerate(trainers):
                outputs = train(step)
                for listener in listeners:
                    listener.on_training_step_end(
                        outputs=outputs, step_idx=step, optimizer_idx=number
                    )
            if validation_config and (step + 1) % validation_config.step_interval == 0:
                outputs = validate(step)
                for listener in listeners:
                    listener.on_validation_step_end(outputs=outputs, step_idx=step)
            if files.save_dirpath and (step + 1) % files.save_step_interval == 0:
                checkpoint.save(f"{files.save_dirpath}-{step}")

    def _trainers(self, config: TrainingConfig) -> list[Callable[[int], Any]]:
        def trainer(number: int, optimizer: Any) -> Callable[[int], Any]:
            def body(batch: Any) -> Any:
                outputs = self.training_step(batch=batch, optimizer_idx=number)
                optimizer.minimize(outputs[0] if isinstance(outputs, tuple) else outputs)
                return outputs

            name = f"{type(self).__name__}_Model_train_job_{number}"
            return _stepper(name, "train", config, body, number)

        found = self.configure_optimizers()
        return [
            trainer(*pair) for pair in enumerate(found if isinstance(found, Sequence) else [found])
        ]
