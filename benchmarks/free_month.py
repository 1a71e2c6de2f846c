"""Takes a whole test set through the emulated Ascella, and kills `submit` half-way: free_month.py MODEL SOURCE

MODEL is what `qcnn-photonic train SOURCE --preset ascella-phases` wrote.
"""

import json
import subprocess
import sys
import tempfile
import time

from qcnn_photonic.cloud.emulator import Emulator

if __name__ == "__main__":
    with Emulator("ascella", seed=0) as emulator, tempfile.TemporaryDirectory() as scratch:
        options = [*sys.argv[1:3], "--platform", emulator.platform, "--url", emulator.url, "--credit-budget", "200"]
        options += ["--journal", f"{scratch}/journal.db", "--json"]
        plan, submit = ([sys.executable, "-m", "qcnn_photonic", name, *options] for name in ("plan", "submit"))
        quote = json.loads(subprocess.run(plan, check=True, stdout=subprocess.PIPE).stdout)
        print("Quoted: {images:,} images in {jobs} jobs, {hours:.1f} hours and {credits:.1f} credits".format(**quote))

        with subprocess.Popen([*submit, "--yes"]) as first:
            while len(emulator.jobs) < quote["jobs"] // 2 and first.poll() is None:
                time.sleep(0.05)
            first.kill()
        print(f"Killed after {len(emulator.jobs)} jobs", flush=True)

        found = json.loads(subprocess.run([*submit, "--yes"], check=True, stdout=subprocess.PIPE).stdout)
        settings = sum(len(job.rows) for job in emulator.jobs.values())
        print(f"The chip ran {settings:,} settings in {len(emulator.jobs)} jobs")
        print(json.dumps({name: value for name, value in found.items() if name != "predictions"}, indent=1))
