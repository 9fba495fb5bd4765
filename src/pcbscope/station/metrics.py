"""Prometheus metrics. No label holds a user's text, so the number of series is fixed."""

import shutil
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from pcbscope.station.store.inspections import InspectionStore
from pcbscope.station.store.records import Filter


class Metrics:
    def __init__(self, inspections: InspectionStore, data_directory: Path):
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.registry = registry
        self.inspections = Counter("pcbscope_inspections", "Boards stored", ["verdict"], registry=registry)
        self.inspection_seconds = Histogram("pcbscope_inspection_seconds", "From file to result", registry=registry)
        self.decisions = Counter("pcbscope_decisions", "Decisions stored", ["action"], registry=registry)
        self.refused_requests = Counter(
            "pcbscope_refused_requests", "Responses with status 400 or above", ["status"], registry=registry
        )
        self.queue_length = Gauge(
            "pcbscope_queue_length", "Uploads in progress, with their inspection", registry=registry
        )
        waiting_boards = Gauge("pcbscope_boards_waiting", "Boards that wait for review", registry=registry)
        waiting_boards.set_function(lambda: inspections.count_matches(Filter(waiting=True)))
        free_bytes = Gauge("pcbscope_disk_free_bytes", "On the data directory's disk", registry=registry)
        free_bytes.set_function(lambda: shutil.disk_usage(data_directory).free)
