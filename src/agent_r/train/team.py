"""The processes that train one network together: one alone, or several through accelerate."""

from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_PATIENCE = timedelta(hours=1)  # the others wait while the leader loads or writes a large model


class Team:
    """One process."""

    rank, size, sharded = 0, 1, False

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def prepare(self, network: Any, bfloat16: bool) -> Any:
        """What to call in place of `network`, whose weights keep their names."""
        return network

    def accumulating(self, prepared: Any, last: bool) -> AbstractContextManager[object]:
        """Holds one forward and backward pass of an update."""
        return nullcontext()

    def most(self, count: int) -> int:
        return count

    def total(self, value: float) -> float:
        return value

    def whole(self, tensor: Tensor) -> Tensor:
        return tensor

    def own_part(self, whole: Tensor, like: Tensor) -> Tensor:
        return whole.to(like.device, copy=True)


class Replicas(Team):
    """DDP: each process that `accelerate launch` started holds the whole network."""

    def __init__(self, on_cpu: bool, meeting_place: Path, rank: int, size: int) -> None:
        import accelerate  # type: ignore[import-untyped]

        kind = "cpu" if on_cpu else getattr(torch.accelerator.current_accelerator(), "type", "cpu")
        # They meet in a file, since torch's own TCP store listens on every network interface.
        torch.distributed.init_process_group(
            torch.distributed.get_default_backend_for_device(kind),
            init_method=f"file://{meeting_place}",
            rank=rank,
            world_size=size,
            timeout=_PATIENCE,
        )
        # A pass may leave weights unused, such as an idle expert's.
        unused = accelerate.DistributedDataParallelKwargs(find_unused_parameters=True)
        self._accelerator = accelerate.Accelerator(
            cpu=on_cpu, mixed_precision="no", kwargs_handlers=[unused]
        )
        self.device, self.rank, self.size = self._accelerator.device, rank, size

    def prepare(self, network: Any, bfloat16: bool) -> Any:
        return self._accelerator.prepare(network)

    def accumulating(self, prepared: Any, last: bool) -> AbstractContextManager[object]:
        return nullcontext() if last else self._accelerator.no_sync(prepared)

    def most(self, count: int) -> int:
        return int(self._gather(count).max())

    def total(self, value: float) -> float:
        return float(self._gather(value).sum())

    def leave(self) -> None:
        self.total(0)  # no one goes while another still has to hear from it
        torch.distributed.destroy_process_group()

    def _gather(self, value: float) -> Any:
        return self._accelerator.gather(torch.tensor([value], device=self.device))


class Shards(Replicas):
    """FSDP: each process holds a slice of every weight, gradient and moment."""

    sharded = True

    def prepare(self, network: Any, bfloat16: bool) -> Any:
        """Not `Accelerator.prepare`, which shards on GPUs only. This is the same on any device."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(self.device.type, (self.size,))
        precision = MixedPrecisionPolicy(torch.bfloat16 if bfloat16 else None, torch.float32)
        blocks = getattr(network, "_no_split_modules", None) or ()
        for module in reversed(list(network.modules())):
            if type(module).__name__ in blocks or module is network:
                fully_shard(module, mesh=mesh, mp_policy=precision)
        return network

    def accumulating(self, prepared: Any, last: bool) -> AbstractContextManager[object]:
        return nullcontext()  # holding gradients back would keep them whole

    def whole(self, tensor: Any) -> Any:
        return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor

    def own_part(self, whole: Tensor, like: Any) -> Tensor:
        from torch.distributed.tensor import distribute_tensor

        whole = super().own_part(whole, like)
        return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)
