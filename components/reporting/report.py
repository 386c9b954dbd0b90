"""`report.html`: one file that needs nothing else."""

from proofmark.components.reporting import bracket, breakdown, record, summary, training
from proofmark.components.reporting.advice import advice
from proofmark.components.reporting.curves import study_chart
from proofmark.components.reporting.failures import confusions
from proofmark.components.reporting.formal import formal
from proofmark.components.reporting.gallery import gallery
from proofmark.components.reporting.material import Material
from proofmark.components.reporting.page import write_page


def write_report(material: Material) -> None:
    result, brackets = material.result, bracket.brackets(material)
    step = summary.focus(material, brackets)
    # What training is judged by: the leading budget or, without attacks, the most harmful disturbance.
    hardest = (step and step.attacked) or next(iter(material.ranking), None)
    write_page(
        result.report,
        "report.html",
        material=material,
        result=result,
        plan=material.plan,
        headline=summary.headline(result),
        outcome=training.outcome(material, hardest),
        tiles=list(summary.tiles(material, step)),
        harms=list(summary.harms(material, brackets)),
        harm_bars=summary.harm_bars(material, brackets),
        advice=advice(material, step),
        comparison=training.comparison(material, hardest),
        training=list(training.training_charts(material)),
        brackets=brackets,
        attacks=[*bracket.attack_charts(material), *bracket.distance_charts(material)],
        smoothing=list(bracket.smoothing_charts(material)),
        formal=formal(material),
        rankings=list(breakdown.rankings(material)),
        curves=breakdown.degradation(material, [material.metric]),
        other_curves=breakdown.degradation(material, [one.metric for one in result.baseline[1:]]),
        exhibits=list(gallery(material)),
        confusions=confusions(material),
        groups=[*breakdown.subgroups(material), *breakdown.classes(material)],
        horizons=breakdown.horizons(material),
        record=record.Record(material),
        settings=record.settings,
        purpose=record.purpose,
        metric_rule=record.metric_rule,
        study_purpose=record.study_purpose,
        study_chart=study_chart,
    )
