"""Devices and threads."""

from . import _native


class Device:
    """A place where tensors live and ops run: "cpu", "cuda:0", "dml:0" or "mps".

    A device equals its name, and a name will do wherever a device is asked for. Raises DeviceError,
    with the reason, if the device is missing, and ValueError for a name of any other form.
    """

    __slots__ = ("_name",)

    def __init__(self, name: "str | Device") -> None:
        self._name = _native.device_name(str(name))

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Device({self._name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | Device) and self._name == str(other)

    def __hash__(self) -> int:
        return hash(self._name)


def device_name(device: str | Device | None) -> str | None:
    return None if device is None else str(device)


def devices() -> list[Device]:
    """The usable devices: GPUs first, the CPU last."""
    return [Device(name) for _, names, _ in _native.backends() for name in names]


def get_num_threads() -> int:
    """How many threads CPU ops may use."""
    return _native.get_num_threads()


def set_num_threads(n: int) -> None:
    """Sets how many threads CPU ops may use, the calling one included.

    The default is ``OMP_NUM_THREADS``, within the processors that this process may run on. An n
    outside 1 to 1024 is a ValueError.
    """
    _native.set_num_threads(n)


def empty_cache() -> None:
    """Returns to the system the memory that is kept for reuse."""
    _native.empty_cache()


def synchronize(device: str | Device) -> None:
    """Waits for a GPU's queued work. Reading a result waits too, so this is only for timing."""
    _native.synchronize(str(device))


def get_tf32() -> bool:
    """Whether ``set_tf32`` has allowed TF32."""
    return _native.get_tf32()


def set_tf32(allowed: bool) -> None:
    """Lets NVIDIA GPUs round float32 to TF32's 10 bits in convolution, recurrent layers and matmul.

    That is several times as fast, and good to about 3 digits. It is off by default.
    """
    _native.set_tf32(allowed)
