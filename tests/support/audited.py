"""Run plans and request lists under the audit."""

import numpy as np

from archmodel import engine
from archmodel.audit import Audit
from archmodel.plan.events import COMMAND
from archmodel.trace.requests import REQUEST


def run_audited(plan, **options):
    """The outcome of a run that the audit has passed."""
    audit = Audit(plan)
    outcome = engine.run(plan, on_commands=audit.on_commands, on_data=audit.on_data, **options)
    violations = audit.finish(outcome).violations
    assert not violations, "\n".join(violations)
    return outcome


def requests(address, op=0, cycle=0):
    table = np.zeros(len(address), REQUEST)
    table["address"], table["op"], table["cycle"] = address, op, cycle
    return table


def commands_for(machine, table):
    """The outcome and the command log of a request trace, which the audit has passed."""
    batches = [np.zeros(0, COMMAND)]
    outcome = engine.run_requests(machine, [table], on_commands=lambda b: batches.append(b.copy()))
    log = np.concatenate(batches)
    audit = Audit(machine)
    audit.on_commands(log)
    violations = audit.finish(outcome).violations
    assert not violations, "\n".join(violations)
    return outcome, log
