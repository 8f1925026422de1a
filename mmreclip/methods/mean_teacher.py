"""A mean teacher (Tarvainen and Valpola, 2017) that stores only the trainable tensors."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def get_trainable_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters that require gradients, by name."""
    return {name: value for name, value in model.named_parameters() if value.requires_grad}


class MeanTeacher:
    """A moving average of a student's trainable tensors. The frozen ones are shared."""

    def __init__(self, student: nn.Module) -> None:
        self.student = get_trainable_parameters(student)
        self.weights: dict[str, Tensor] = {
            name: value.detach().clone() for name, value in self.student.items()
        }

    @torch.no_grad()
    def update(self, momentum: float) -> None:
        """Set `teacher = momentum * teacher + (1 - momentum) * student`."""
        for name, value in self.student.items():
            self.weights[name].lerp_(value, 1 - momentum)

    @torch.no_grad()
    def copy_to_student(self) -> None:
        """Overwrite the student's trainable tensors with the teacher's."""
        for name, value in self.student.items():
            value.copy_(self.weights[name])

    @contextmanager
    def swap_weights(self) -> Iterator[None]:
        """Run the block with the teacher's tensors in the student, without gradients or copies."""
        self._swap_tensors()
        try:
            with torch.no_grad():
                yield
        finally:
            self._swap_tensors()

    def _swap_tensors(self) -> None:
        for name, value in self.student.items():
            value.data, self.weights[name] = self.weights[name], value.data
