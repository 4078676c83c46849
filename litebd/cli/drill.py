"""`litebd drill`."""

from argparse import Namespace
from pathlib import Path

from litebd.cli import reports
from litebd.cli.arguments import Commands, count
from litebd.progress import note


def register(commands: Commands) -> None:
    parser = commands.add_parser("drill", help="plant backdoors around an archive's model, and see which it stops")
    reports.add_options(parser, "NAME-drill")
    add = parser.add_argument
    add("--trigger", nargs="+", metavar="NAME", help="only these (an unknown one lists the known ones)")
    add("--patch", type=Path, metavar="FILE", help="also try this picture as a patch")
    add("--overlay", type=Path, metavar="FILE", help="also try this picture as a faint overlay")
    add("--images", type=count, default=60, metavar="N", help="to attack with each trigger (default: %(default)s)")
    add("--steps", type=count, metavar="N", help="of planting (default: 200, and 60 more for each trigger)")
    parser.set_defaults(run=_drill)


def _drill(arguments: Namespace) -> int:
    from litebd.archive.opening import open_archive
    from litebd.evaluation.drill.attacks import Plan, run_attacks
    from litebd.evaluation.drill.choosing import choose_triggers
    from litebd.evaluation.drill.images import share_out
    from litebd.evaluation.everyday import change_costs
    from litebd.evaluation.reporting.assessment import Assessment
    from litebd.evaluation.reporting.writing import destinations
    from litebd.evaluation.scoring import images_in, score_files
    from litebd.evaluation.targets import read_target
    from litebd.serving.predictor import Predictor

    triggers = choose_triggers(arguments.trigger, arguments.patch, arguments.overlay)
    contents = open_archive(arguments.archive, arguments.device, arguments.trust_model_code)
    predictor, labels = Predictor(contents), contents.labels
    target = None if arguments.target is None else read_target(arguments.target, labels, predictor.multi_label)
    paths = destinations(arguments.output, f"{contents.manifest.name}-drill", arguments.force)
    files = list(images_in(arguments.clean, predictor))
    planting, attacked = share_out(contents, files)

    note(f"planting {len(triggers)} backdoor(s) with {len(planting)} images, to attack {len(attacked)} others")
    attacks = []
    for attack in run_attacks(contents, planting, attacked, Plan(triggers, arguments.images, target, arguments.steps)):
        attacks.append(attack)
        outcome = f"{attack.undefended.value:.0%} undefended, {attack.defended.value:.0%} defended"
        note(f"{len(attacks)}/{len(triggers)} {attack.name}: {outcome if attack.took else 'did not take'}")
    note(f"scoring {len(files)} clean images, with no backdoor planted")
    clean, planted_on = score_files(predictor, "clean", files, target), [image.path for image in planting]
    about, changes = (arguments.archive, contents.manifest, labels), change_costs(contents, files, arguments.changed)
    found = Assessment(*about, clean, arguments.target, None, attacks, planted_on, changes)
    return reports.finish(found, paths, arguments)
