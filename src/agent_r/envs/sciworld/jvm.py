"""One Java process of the `scienceworld` package, holding several games at once."""

import os
import re
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from py4j.java_gateway import (  # type: ignore[import-untyped]
    GatewayClient,
    GatewayParameters,
    JavaGateway,
    find_jar_path,
)
from py4j.protocol import Py4JError, Py4JJavaError  # type: ignore[import-untyped]
from scienceworld.constants import BASEPATH, JAR_PATH  # type: ignore[import-untyped]

from agent_r.core.errors import AgentRError, Outage
from agent_r.core.processes import Process

_OPTIONS = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    # The game would catch the error, and score it as a lost episode.
    "-XX:+ExitOnOutOfMemoryError",
    # The game walks its objects in the order of their identity hashes, which is what makes it
    # differ from load to load. This gives them all the same one.
    "-XX:+UnlockExperimentalVMOptions",
    "-XX:hashCode=2",
)
_PORT_AND_TOKEN = re.compile(r"^(\d+)\n(\S{44})$", re.M)


class _OneConnection(GatewayClient):  # type: ignore[misc]
    """py4j's own client sends a failed call again, and prints a traceback."""

    connection: Any = None

    def send_command(self, command: str, retry: bool = False, binary: bool = False) -> Any:
        self.connection = self.connection or self._create_connection()
        return self.connection.send_command(command)


class World:
    """A place for one game. Use it only in work given to its JVM's `submit`."""

    def __init__(self, jvm: Jvm) -> None:
        self.jvm = jvm
        self.game: Any = None
        """The package's `PythonInterface`."""
        self.random: Any = None
        self.objects_made = 0


class Jvm:
    """Work runs on the JVM's own thread, in the order given."""

    def __init__(self, heap_mb: int, timeout: float) -> None:
        classes = os.pathsep.join([find_jar_path(), JAR_PATH])
        # It listens on loopback, and serves only those who know the token that it prints.
        server = ("py4j.GatewayServer", "--enable-auth", "0")
        command = ["java", f"-Xmx{heap_mb}m", *_OPTIONS, "-classpath", classes, *server]
        # It reads a table from its working folder, and would write one where there is none.
        self.process = Process(command, cwd=Path(BASEPATH), grace=0)
        self._timeout = timeout
        self._thread = ThreadPoolExecutor(1, "sciworld")
        self._gateway: Any = None
        self._current: World | None = None
        self._failure: Exception | None = None

    @property
    def alive(self) -> bool:
        return not self._failure and self.process.status is None

    def submit[T](self, world: World, work: Callable[..., T], *arguments: object) -> Future[T]:
        return self._thread.submit(self._run, world, work, arguments)

    def strings(self, java_list: Any) -> list[str]:
        """In one transfer, where py4j would make one for each item."""
        joined: str = self._join("\n", java_list)
        self._gateway.detach(java_list)
        return joined.splitlines()

    def stop(self) -> None:
        self._failure = self._failure or Outage("ScienceWorld's JVM was stopped")
        self.process.stop()
        self._thread.shutdown()
        if self._gateway and self._client.connection:
            self._client.connection.close()

    def _run[T](self, world: World, work: Callable[..., T], arguments: tuple[object, ...]) -> T:
        if not self._failure:
            try:
                if not self._gateway:
                    self._connect()
                self._switch_to(world)
                return work(*arguments)
            except Py4JJavaError as error:
                raise Outage(f"ScienceWorld failed: {self._describe(error)}") from None
            except (Py4JError, TimeoutError) as error:
                hung = isinstance(getattr(error, "cause", error), TimeoutError)
                what = f"gave no answer in {self._timeout:g} s" if hung else "crashed"
                self._failure = self._failure or Outage(f"ScienceWorld's JVM {what}")
            except AgentRError as error:
                self._failure = self._failure or error
        raise type(self._failure)(str(self._failure))

    def _connect(self) -> None:
        deadline = time.monotonic() + max(self._timeout, 60)
        while not (found := _PORT_AND_TOKEN.search(said := self.process.last_lines())):
            if not self.alive:
                raise AgentRError(f"Java did not start. Check `java -version`. It said: {said}")
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.02)
        parameters = GatewayParameters(
            port=int(found[1]),
            auth_token=found[2],
            read_timeout=self._timeout,
            enable_memory_management=False,  # it would call from whichever thread collects garbage
        )
        self._gateway = JavaGateway(gateway_parameters=parameters)
        self._client = _OneConnection(gateway_parameters=parameters)
        self._gateway.set_gateway_client(self._client)
        java = self._gateway.jvm
        java.System.setOut(java.java.io.PrintStream(os.devnull))  # the game prints every step
        self._join = java.String.join
        self._ids = getattr(getattr(java.util, "UniqueIdentifier$"), "MODULE$")
        self._random = getattr(getattr(java.scala.util, "Random$"), "MODULE$")
        self._generator = self._random.getClass().getSuperclass().getDeclaredField("self")
        self._generator.setAccessible(True)

    def _switch_to(self, world: World) -> None:
        """Games would otherwise share two globals: the object counter and the random generator."""
        if world is self._current:
            return
        if self._current:
            self._current.objects_made = self._ids.count()
        self._current, java = world, self._gateway.jvm
        if not world.game:
            world.random = java.java.util.Random()
        getattr(self._ids, "count_$eq")(world.objects_made)
        self._generator.set(self._random, world.random)
        world.game = world.game or java.scienceworld.runtime.pythonapi.PythonInterface()

    @staticmethod
    def _describe(error: Any) -> str:
        return str(error).splitlines()[1].removeprefix(": ")
