import time

from pcbscope.datasets.formats.file_index import DatasetFileIndex


def test_resolve_image_takes_constant_time_among_equal_names(tmp_path):
    def measure_seconds_per_image(count):
        index = DatasetFileIndex(tmp_path)
        index.files = [tmp_path / f"images/lot{number % 7}/unit{number}/top.png" for number in range(count)]
        started = time.process_time()
        for number, expected in enumerate(index.files):
            written_path = f"D:\\line\\lot{number % 7}\\unit{number}\\top.png"
            assert index.resolve_image(written_path, tmp_path / "boxes.csv") == expected
            assert index.select_image("top", tmp_path / f"labels/lot{number % 7}/unit{number}/top.xml") == expected
        return (time.process_time() - started) / count

    assert measure_seconds_per_image(2000) < 4 * measure_seconds_per_image(100)
