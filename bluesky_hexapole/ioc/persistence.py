"""Saving the controller's settings and hysteresis state, and restoring them after a restart."""

import logging
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from ..control.calibration_text import load_calibration
from ..control.controller import NO_CLIENT, FieldController
from ..control.messages import MagnetState
from ..control.timing import count_steady_state_samples
from ..errors import HexapoleError, StorageError
from ..hall_path import HallPath
from ..serialization import pack, unpack
from ..tables.writing import drafting

FORMAT = 1
FILE_NAME = "controller-state.msgpack"
MAX_DRIVE_DIFFERENCE = 1e-3
"""V."""
MAX_FIELD_DIFFERENCE = 0.08
"""mT by which the Hall probes may differ from the saved reading."""

logger = logging.getLogger(__name__)


class StateStore:
    """One file in `directory`, which a thread replaces atomically whenever the state changes.

    It has the hysteresis state only while the magnet is in steady state, and never a setpoint.
    """

    def __init__(self, directory: Path, controller: FieldController) -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot create {directory}: {error.strerror}.") from error
        self._path, self._controller = directory / FILE_NAME, controller
        self._saved_key: Any = None
        self._is_due = threading.Event()
        self._thread = threading.Thread(target=self._save_repeatedly, name="state", daemon=True)

    def restore(self) -> None:
        """Load the file, if there is one. Call this before the first `schedule_save`.

        A file that cannot be used is an error: without it, the safe region would be lost.
        """
        if self._path.exists():
            try:
                self._apply_state(unpack(self._path.read_bytes()))
            except (OSError, ValueError, TypeError, KeyError, HexapoleError) as error:
                raise StorageError(
                    f"Cannot restore {self._path}: {error}. Move it away to start without a "
                    "calibration, a frame and a safe region."
                ) from error
        self._thread.start()

    def schedule_save(self, state: MagnetState) -> None:
        is_steady = self._is_steady(state)
        key = (
            state.settings_version,
            state.limit.tolist(),
            is_steady and (state.generation, *state.drive),
        )
        if key != self._saved_key:
            self._saved_key = key
            self._is_due.set()

    def _is_steady(self, state: MagnetState) -> bool:
        count = count_steady_state_samples(self._controller.limits.calibration, state.dt)
        return state.is_ready and not state.fault and state.steady_sample_count >= count

    def _save_repeatedly(self) -> None:
        while self._is_due.wait():
            self._is_due.clear()
            content = pack(self._collect_state())
            try:
                with drafting(self._path) as draft, draft.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            except (OSError, HexapoleError) as error:
                logger.error("Cannot save %s: %s", self._path, error)

    def _collect_state(self) -> dict[str, Any]:
        controller = self._controller
        with controller.lock:
            state, suggester = controller.get_state(), controller.estimator.suggester
            saved = {
                "format": FORMAT,
                "hardware_id": controller.description.hardware_id,
                "settings": controller.get_settings()._asdict(),
                "drive_limit": controller.user_limit.copy(),
            }
            if suggester and suggester.is_history_known and self._is_steady(state):
                saved["hysteresis"] = {
                    "state": suggester.export_state(),
                    "hall_path": state.hall_path,
                    "drive": state.drive,
                    "hall": state.hall,
                }
        return saved

    def _apply_state(self, saved: dict[str, Any]) -> None:
        controller = self._controller
        if saved["format"] != FORMAT:
            raise ValueError(f"it has format {saved['format']}, and this version reads {FORMAT}")
        if saved["hardware_id"] != (hardware_id := controller.description.hardware_id):
            raise ValueError(f"it is for {saved['hardware_id']!r}, and this is {hardware_id!r}")
        calibration = load_calibration(saved["settings"]["calibration"])
        controller.configure(NO_CLIENT, saved["settings"] | {"calibration": calibration})
        for index, volts in enumerate(saved["drive_limit"]):
            controller.set_drive_limit(index, volts)
        if not (calibration and (hysteresis := saved.get("hysteresis"))):
            return
        for _ in range(count_steady_state_samples(calibration, controller.estimator.dt)):
            controller.step(1)
        state = controller.get_state()
        drive_difference = np.abs(state.drive - hysteresis["drive"]).max()
        field_difference = np.linalg.norm(
            calibration.hall_to_field @ (state.hall - hysteresis["hall"])
        )
        if drive_difference <= MAX_DRIVE_DIFFERENCE and field_difference <= MAX_FIELD_DIFFERENCE:
            from ..suggester import Suggester  # Numba and SciPy are slow to import.

            suggester = Suggester.from_state(calibration, hysteresis["state"])
            hall_path = HallPath.from_text(hysteresis["hall_path"])
            controller.restore_hysteresis_state(suggester, hall_path)
            logger.info("Restored the settings and the hysteresis state from %s", self._path)
        else:
            logger.warning(
                "The drive differs by %.3g V and the probes by %.3g mT from %s, so the hysteresis "
                "state is unknown.",
                *(drive_difference, field_difference, self._path),
            )
