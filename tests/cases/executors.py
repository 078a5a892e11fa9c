"""Tunes on a cluster whose Slurm commands are stand-ins, and tunes that are paused. Needs only Python."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

from files import H100, edit_database, query, tune, write_graph
from harness import Finished, Group, Trial, require

GROUP = Group()
case = GROUP.case

# A job is one task on the cluster "far", and is listed while the file `running` exists.
SBATCH = """for script; do :; done
echo >>submitted; touch running
(export SLURM_ARRAY_TASK_ID=0; {task}; rm running) >/dev/null 2>&1 &
echo '77;far'"""
SQUEUE = """echo "$@" >>asked
case "$*" in *--clusters=far*) ;; *) echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1;; esac
echo 'CLUSTER: far'
if [ -e running ] && [ -z "$SQUEUE_PARTITION" ]; then echo 77_0; else touch seen_ended; fi"""
RUN = 'sh "$script"'


def first_job(task: str) -> str:
    return f'if [ "$(wc -l <submitted)" = 1 ]; then {task}; else {RUN}; fi'


def until(name: str) -> str:
    return f"while [ ! -e {name} ] && [ -e submitted ]; do sleep 0.1; done"


def check_on_cluster(trial: Trial, task: str, **environment: str) -> Finished:
    write_graph(trial)
    tune(trial, "trials.db", "block.json")
    folder = trial.scratch / "bin"
    folder.mkdir()
    for name, script in {"sbatch": SBATCH.format(task=task), "squeue": SQUEUE, "scancel": ""}.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    environment = os.environ | environment | {"PATH": f"{folder}:{os.environ['PATH']}"}
    done = trial.call("check", "--db", "trials.db", *H100, "--executor", "slurm", env=environment)
    require(done.returncode == 0, trial.said(done))
    return done


def children_of(process: int) -> list[int]:
    return [
        int(child) for path in Path(f"/proc/{process}/task").glob("*/children") for child in path.read_text().split()
    ]


@case
def live_job_on_another_cluster(trial: Trial) -> None:
    task = first_job(f"{until('asked')}; sleep 1; {RUN}")
    done = check_on_cluster(trial, task, SQUEUE_PARTITION="other", MEGALOOM_NFS_DELAY="0")
    require("unfinished" not in done.stderr, "a job that was running was taken for ended")


@case
def answer_visible_after_the_job(trial: Trial) -> None:
    task = first_job(f"rm running; {until('seen_ended')}; sleep 2; touch running; {RUN}")
    done = check_on_cluster(trial, task)
    require("unfinished" not in done.stderr, "an answer that came late was taken for lost")
    require(len((trial.scratch / "asked").read_text().splitlines()) < 3, "squeue is still asked after the job's end")


@case
def job_that_dies_is_sent_again(trial: Trial) -> None:
    done = check_on_cluster(trial, first_job("true"), MEGALOOM_NFS_DELAY="0")
    require("job 77 ended with 1 orders unfinished" in done.stderr, trial.said(done))


@case
def pause_is_no_timeout(trial: Trial) -> None:
    """The recorded trial takes a second. The pause of the worker, and then of both, is each longer than the limit."""
    write_graph(trial)
    tune(trial, "recording.db", "block.json")
    edit_database(trial.scratch / "recording.db", "UPDATE trials SET samples_us = '[1e6]'")
    replay = ("--replay", "recording.db", "--trials", "1", "--search", "exhaustive", "--timeout", "4s", "--json")
    with subprocess.Popen(
        [trial.megaloom, "tune", "block.json", *replay],
        cwd=trial.scratch,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as tuning:
        assert tuning.stderr is not None
        tuning.stderr.readline()  # the notice of random weights, which comes just before the first trial
        time.sleep(0.5)
        [worker] = children_of(tuning.pid)
        for paused in (worker, tuning.pid):
            os.kill(paused, signal.SIGSTOP)
            time.sleep(4.5)
        os.kill(tuning.pid, signal.SIGCONT)
        time.sleep(0.5)
        survivors = children_of(tuning.pid)
        for child in survivors:
            os.kill(child, signal.SIGCONT)
        report = json.loads(tuning.communicate()[0])
    require(survivors == [worker], "the paused worker was killed")
    verdicts = query(trial.scratch / "megaloom.db", "SELECT verdict FROM trials")
    require(verdicts == ["ok"] and not report["interrupted"], f"the verdicts are {verdicts}")
