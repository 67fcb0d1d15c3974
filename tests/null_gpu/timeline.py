"""Plays a step's calls in simulated time, to find how much of the network's work hides behind the device's."""

from collections import defaultdict


class Timeline:
    """Simulates a device that runs one kernel at a time and a network that runs one transfer, in stream order."""

    def __init__(self, graphs, seconds_of):
        self._graphs, self._seconds_of = graphs, seconds_of
        self._resources, self._events = defaultdict(float), defaultdict(float)  # when each is free, or has happened

    def run(self, events, start=0.0):
        """Plays the events, and returns the time at which the last is done."""
        streams, host = defaultdict(float), start
        for event in events:
            now = max(streams[event.stream], host)
            if event.is_launch:
                resource = "network" if event.call == "network" else "device"
                now = self._resources[resource] = max(now, self._resources[resource]) + self._seconds_of(event)
            elif event.call == "replay":
                now = self.run(self._graphs[event.handle], now)
            elif event.call == "record":
                self._events[event.handle] = now
            elif event.call == "wait":
                now = max(now, self._events[event.handle])
            elif event.call == "sync":
                host = now if event.name == "stream" else max(now, *streams.values())
            streams[event.stream] = now
        return max(streams.values(), default=start)
