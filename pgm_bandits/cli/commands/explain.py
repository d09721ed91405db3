"""``pgm-bandits explain``."""

from pgm_bandits.cli import options as o
from pgm_bandits.cli.subject import load_subject


def explain(
    source: o.SourcePath = None,
    *,
    model: o.ModelName = None,
    settings: o.PresetSettings = None,
    levels: o.LevelColumns = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    join: o.Join = None,
    actions: o.ActionCount = None,
    context_dim: o.ContextDim = None,
    method: o.EngineOption = o.AUTO,
    encoding: o.Encoding = None,
) -> None:
    """Say what the compiler found, and which engine runs and why.

    \b
    Examples:
      pgm-bandits explain shop.npz
      pgm-bandits explain items.csv --levels category,item --model clicks
      pgm-bandits explain --model mine.py:model --actions 100
    """
    layout = o.layout(levels, path, parent, id_column, join)
    subject = load_subject(source, model, settings, layout, actions, context_dim, method, encoding)
    print(subject.explain())
