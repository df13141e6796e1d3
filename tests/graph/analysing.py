"""The dimension analysis of a whole graph."""

from tracedmodule.graph.dimension_analysis import DimensionAnalysis, describe_inputs


def analyse(graph, **options):
    analysis = DimensionAnalysis(**options)
    analysis.run(graph, describe_inputs(analysis, graph))
    return analysis
