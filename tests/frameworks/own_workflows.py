"""A user's workflows. The SDK's sandbox imports this file anew for each run."""

from temporalio import workflow

import counterfoil as cf
from counterfoil.workflow import run_call, run_plan


@workflow.defn
class RunPlan:
    @workflow.run
    async def run(self, plan: dict, options: dict) -> dict:
        report = await run_plan(plan, **options)
        assert workflow.unsafe.in_sandbox() and isinstance(report, cf.Report)
        # The sandbox has not built a `Plan` of its own.
        assert cf.Plan in run_plan.__annotations__["plan"].__args__
        return {"status": report.status, "steps": [each.step for each in report.receipts]}


@workflow.defn
class RunCall:
    @workflow.run
    async def run(self, tool: str, args: dict, options: dict) -> dict:
        try:
            receipt = await run_call(tool, args, **options)
        except cf.Refused as refused:
            return {"code": refused.code, "field": refused.field, "text": str(refused)}
        return {"reference": receipt.provider_reference, "replayed": receipt.replayed}
