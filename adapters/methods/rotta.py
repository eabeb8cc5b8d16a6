"""RoTTA (Yuan et al. 2023): a teacher and a student with slowly moving statistics, trained on a balanced memory."""

import math
from typing import Any

from pydantic import Field
from torch import Tensor

from adapters.core import Learner, LearnerOptions, Network, Setting
from adapters.parts import BalancedBank, Running, Teacher, cotta_view, cross_entropy, entropy


class Rotta(Learner):
    class Options(LearnerOptions):
        memory_size: int = Field(64, ge=1, description="How many images are remembered.")
        update_every: int = Field(64, ge=1, description="The images between two updates.")
        statistics_momentum: float = Field(0.05, ge=0, le=1, description="A batch's share of the statistics.")
        teacher_momentum: float = Field(0.999, ge=0, le=1, description="The share of itself that the teacher keeps.")

    needs = ("pixels",)
    batch_statistics = False
    view = cotta_view

    def defaults(self, setting: Setting) -> dict[str, Any]:
        return {"optimizer": "adam", "lr": 1e-3}

    def start(self) -> None:
        self.network.normalise_with(Running(self.options.statistics_momentum))
        self.teacher = self.add(Teacher(self.options.teacher_momentum))
        self.bank = self.add(BalancedBank(self.options.memory_size), "bank")

    @property
    def predictor(self) -> Network:
        return self.teacher.network

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.teacher(images, update=False)
        self.require_finite(logits)
        adjusted = self.adjust(logits)
        labels, uncertainties = adjusted.argmax(1), entropy(adjusted) / math.log(self.classes)
        for rows, is_due in self.bank.turns(len(images), self.options.update_every):
            self.bank.offer(images[rows], labels[rows], uncertainties[rows])
            if is_due:
                self._rehearse(self.bank.held)
        return logits

    def _rehearse(self, images: Tensor) -> None:
        timeliness = (-self.bank.ages[: len(images)]).sigmoid().to(self.device)
        target, student = self.teacher(images), self.network(self.view(images))
        self.descend((timeliness * cross_entropy(self.adjust(target), self.adjust(student))).mean())
        self.teacher.follow()
