"""Other ways to generate, behind our `Model` protocol."""

import asyncio

import torch
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

from agent_r import Completion, Model, Request, Usage
from agent_r.models.chat_format import ChatFormat


class Serial(Model):
    """One `generate` for each candidate, from the whole prompt."""

    def __init__(self, name: str, dtype: str, device: str = "cpu") -> None:
        self.chat = ChatFormat.load(name, {})
        self.network = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map=device)

    async def sample(self, request: Request) -> Completion:
        prompt = torch.tensor([self.chat.prompt(request.messages)], device=self.network.device)
        options = {"max_new_tokens": request.max_tokens, "do_sample": True, "top_k": 0}
        outputs = [
            self.network.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
            for _ in range(request.n)
        ]
        return self.completion([output[0, prompt.shape[1] :].tolist() for output in outputs])

    def completion(self, replies: list[list[int]]) -> Completion:
        return Completion(list(map(self.chat.decode, replies)), Usage(1, 0, sum(map(len, replies))))


class ContinuousBatching(Serial):
    """transformers' own batching, with small pages so that short turns are reused."""

    def __init__(self, name: str, dtype: str, width: int, device: str = "cpu", **cache) -> None:
        super().__init__(name, dtype, device)
        sampling = GenerationConfig(
            do_sample=True, top_k=0, num_return_sequences=width, eos_token_id=self.chat.end_of_turn
        )
        config = ContinuousBatchingConfig(
            **{"page_size": 16, "num_blocks": 2048, "max_batch_tokens": 512} | cache
        )
        self.manager = self.network.init_continuous_batching(sampling, config)
        self.manager.start()

    async def sample(self, request: Request) -> Completion:
        finished: asyncio.Queue = asyncio.Queue()
        name = str(request.seed)
        for id_ in [name, *(f"{name}__child#{child}" for child in range(request.n - 1))]:
            self.manager.register_result_handler(id_, finished.put_nowait)
        self.manager.add_request(list(self.chat.prompt(request.messages)), name, request.max_tokens)
        return self.completion([(await finished.get()).generated_tokens for _ in range(request.n)])

    async def close(self) -> None:
        self.manager.stop()
