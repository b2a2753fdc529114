"""Turns a cause into lines of the user's program, each with what there is to say about it."""

import math
from typing import Any

from refflow.core.sharding import B, P
from refflow.debug.alignment import Alignment
from refflow.debug.causes import Cause, Spot, Walk
from refflow.debug.choices import Choices
from refflow.debug.evidence import Diagnosis, Evidence, Remark, title, with_leads
from refflow.debug.relations import Grade
from refflow.debug.runs import Slot
from refflow.debug.sources import Sources, is_wrapper
from refflow.debug.wording import factor_text, relation_text, shape_text
from refflow.explain.facts import sbp_text
from refflow.explain.lines import rank_runs


class Doctor:
    def __init__(self, alignment: Alignment, sources: Sources, walk: Walk) -> None:
        self._alignment, self._sources, self._walk = alignment, sources, walk
        self._one, self._many = alignment.one, alignment.many
        self._evidence = Evidence(alignment, sources, walk)
        self._choices = Choices(alignment, sources, walk)

    def diagnosis(self, cause: Cause) -> Diagnosis:
        found = {
            "data": self._data,
            "random": self._random,
            "per rank": self._per_rank,
            "claim": self._claim,
            "setting": self._setting,
            "skipped": self._skipped,
            "unreduced": self._unreduced,
            "share": self._share,
            "too early": self._too_early,
            "scale": self._scale,
            "order": self._order,
            "mismatch": self._order,
            "local": self._local,
        }[cause.kind](cause)
        spot = cause.spot
        found.details.append(self._evidence.difference(spot))
        if cause.user:
            state = self._evidence.state(cause.user)
            text = f"{title(cause.user.node)} uses it here, and its result is {state}"
            found.related.insert(0, Remark(cause.user.node.site, text))
        if cause.kind in ("local", "skipped", "setting"):
            self._choices.own_decision(found, spot)
        if cause.kind in ("random", "data", "scale"):
            self._choices.left_out(found, cause)
        if self._walk.match(spot).relation.scale == 1:
            self._choices.untied(found)
        self._choices.past_helpers(found, spot)
        if "wrapper" not in spot.call.traits:
            found.related += [Remark(site, "called from here") for site in spot.node.key.stack[1:4]]
        return found

    def _plain(self, spot: Spot, remedy: str) -> Diagnosis:
        subject = "the data" if spot.call.way == "host" else f"the result of {title(spot.node)}"
        if title(spot.node).startswith("the gradient"):
            subject = title(spot.node)
        if spot.slot.side == "inputs":
            subject = f"an input of {title(spot.node)}"
        return Diagnosis(spot.node.site, f"{subject} is {self._evidence.state(spot)}", remedy)

    def _data(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        found = self._plain(spot, "give the ranks pieces that make up the one-rank tensor once")
        if self._evidence.has_larger_batch(spot):
            found.problem = (
                f"the two runs see different global batches: each of {len(spot.node.calls)} ranks "
                f"has its own {shape_text(spot.slot.operand.shape)}, as much as one rank has in all"
            )
            found.remedy = "divide the batch size by the number of ranks, and draw the same samples"
            found.is_certain = False
        elif self._evidence.is_weight(spot) and not self._walk.match(spot).relation.order:
            found.remedy = "start every rank from the same weights: seed alike, or broadcast them"
        elif spot.call.way == "host":
            found.details.append("so the two runs see different global batches, or other constants")
        return with_leads(found, self._evidence.leads(spot), f"by this line, {found.problem}")

    def _random(self, cause: Cause) -> Diagnosis:
        spot, remedy = cause.spot, "seed the ranks alike for what they replicate, or broadcast it"
        found = self._plain(spot, remedy)
        other = self._walk.match(spot).other
        if other is None or other.operand.shape != spot.slot.operand.shape:
            found.problem = f"{title(spot.node)} draws for each rank's piece, not for the whole"
            found.remedy = "to compare the runs, turn it off or draw the whole and take a piece"
            found.is_certain = False
            return found
        if spot.slot.is_float and not spot.call.inputs and self._is_batch(cause):
            return self._data(cause)
        start = self._sources.statement(spot.node, spot.rank)
        for site in self._sources.seeding(spot.rank, start)[:1]:
            found.move_to(site, "after this seed, the ranks draw other numbers than one rank does")
        return found

    def _is_batch(self, cause: Cause) -> bool:
        is_kept = any(self._evidence.is_weight(x) for x in cause.path[:4])
        return not is_kept and self._evidence.has_larger_batch(cause.spot)

    def _per_rank(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        x = spot.call.inputs[0]
        if x.layout is None:
            own = shape_text(x.shape)
            problem = f"per-rank statistics: {title(spot.node)} sees only each rank's own {own}"
            return Diagnosis(
                spot.node.site,
                problem,
                "synchronise the statistics, or normalise each sample by itself",
            )
        problem = (
            f"per-rank statistics: by design, {title(spot.node)} works on each rank's own piece of "
            f"{shape_text(x.shape)} {sbp_text(x.layout and x.layout.sbp)}, not on the whole"
        )
        remedy = "make the input broadcast first, or synchronise the statistics"
        return Diagnosis(spot.node.site, problem, remedy)

    def _claim(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        layout, inputs = spot.slot.operand.layout, self._walk.inputs(spot)
        assert layout is not None
        if not inputs:
            return self._plain(spot, "declare the SBP that the pieces have")
        relation = self._walk.match(inputs[0]).relation
        fitting = {
            "equal": "declare them broadcast",
            "sum": "declare them partial_sum",
            "mean": "divide local sums by the global count, and declare those partial_sum",
            "pieces": f"declare them split({relation.axis}), with rank 0's rows first",
        }.get(relation.form, "declare the SBP that the pieces have")
        has = {
            "equal": "are identical copies of the whole",
            "sum": "are summands",
            "mean": "are means over each rank's own share",
        }.get(relation.form, f"are {relation_text(relation)}")
        effect = f"the global tensor is {self._evidence.state(spot)}"
        if set(layout.sbp) == {B}:
            effect = "only the first rank's is kept"
        problem = f"the local tensors {has}, but are declared {sbp_text(layout.sbp)}: {effect}"
        if spot.call.phase == "backward" and P in layout.sbp:
            problem = f"the ranks' gradients for this to_local {has}, but are added up: {effect}"
            fitting = "keep the tensor global, or divide what every rank computes by their number"
        found = Diagnosis(spot.node.site, problem, fitting)
        if relation.form != "equal":
            first = self._walk.share_chain(inputs[0])[0]
            found.related.append(
                Remark(first.node.site, f"they are {self._evidence.state(first)} from here on")
            )
            leads = self._evidence.leads(first)
            if relation.axis is None or all(sbp.axis != relation.axis for sbp in layout.sbp):
                leads = [lead._replace(weight=1) for lead in leads[:1]]
            else:
                found.remedy = "give rank 0 the first rows, rank 1 the next, and so on"
            with_leads(found, leads, f"by this line, {problem}")
        return found

    def _setting(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        if not spot.call.inputs or self._walk.match(spot).relation.order:
            found = self._data(cause)
        else:
            found = self._plain(spot, "use the value that one rank uses, or this rank's own offset")
            if "update" in spot.call.traits:
                found.problem = "the optimizer's settings are not those of the one-rank run"
                found.remedy = "the global batch is the same, so keep the rate and its schedule"
            elif (
                self._evidence.has_larger_batch(spot)
                and self._walk.match(spot).relation.form == "drift"
            ):
                found = self._data(cause)
            leads, floats = self._evidence.leads(spot), [x for x in cause.path if x.slot.is_float]
            if self._is_offset(spot) and floats:
                problem = "what each rank makes of its own indices does not add up to the whole"
                found.move_to(floats[0].node.site, problem)
                found.move_to(self._evidence.joining(cause, floats[0]) or found.site, problem)
                found.remedy = "let a rank contribute zero for the indices that are not its own"
                leads = [lead._replace(weight=1) for lead in leads[:2]]
            found = with_leads(found, leads, f"by this line, {found.problem}")
        found.details += self._evidence.settings(spot)
        found.related += self._evidence.onward(cause)
        return found

    def _is_offset(self, spot: Spot) -> bool:
        """Whether an index is moved by the same distance from each rank to the next."""
        for name in self._walk.changed_settings(spot):
            own: list[Any] = [call.settings.get(name) for call in spot.node.calls.values()]
            if all(isinstance(x, int) for x in own) and len(own) > 1 and abs(own[1]) > 1:
                return own == [rank * own[1] for rank in range(len(own))]
        return False

    def _skipped(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        found = self._plain(spot, "let every rank take the same branch, or share what one has made")
        twin = self._alignment.twin_slot(spot.slot)
        theirs, ours = twin and self._one.maker(twin, 0), self._walk.maker(spot)
        while theirs and theirs.node.key in self._many.by_key and theirs.node.call.inputs:
            if len(self._many.by_key[theirs.node.key][0].calls) < len(spot.node.calls):
                break
            earlier = self._one.maker(Slot(theirs.node, "inputs", 0), 0)
            if earlier is None or earlier.node.key.step < spot.node.key.step - 1:
                theirs = twin and self._one.maker(twin, 0)
                break
            theirs = earlier
        found.related += [
            Remark(site, "it is assigned here")
            for site in self._sources.holders(spot.call, spot.rank)[:2]
        ]
        if ours:
            found.related.append(Remark(ours.node.site, f"rank {ours.rank} has it from here"))
        relation = self._walk.match(spot).relation
        if ours and (relation.order or relation.scale != 1):
            found.move_to(ours.node.site, f"what this line gives is {self._evidence.state(spot)}")
            found.remedy = (
                "take the piece, or the turn, that is this rank's"
                if relation.order
                else "leave the factor out"
            )
        elif theirs:
            alike = self._many.by_key.get(theirs.node.key, [])
            makers = alike[theirs.node.turn].calls if theirs.node.turn < len(alike) else {}
            if idle := spot.node.calls.keys() - makers.keys():
                name = title(theirs.node)
                problem = f"one rank runs {name} here, which ranks {rank_runs(idle)} leave out"
                found.move_to(theirs.node.site, problem)
                sites = self._sources.deciders(theirs.node.call)[:3]
                found.related[:0] = [
                    Remark(site, "this decides which ranks run it") for site in sites
                ]
                if sites:
                    found.move_to(
                        sites[0], f"by this line, ranks {rank_runs(idle)} leave out {name}"
                    )
            else:
                found.related.append(Remark(theirs.node.site, "one rank has it from here"))
        return with_leads(found, [x._replace(weight=1) for x in self._evidence.leads(spot)], "")

    def _unreduced(self, cause: Cause) -> Diagnosis:
        first, user, chain = cause.spot, cause.user, [cause.spot, *cause.path]
        last = chain[-1]
        form = self._walk.match(last).relation.form
        how = {"mean": "average", "extreme": "take the maximum or minimum of"}.get(form, "add up")
        is_backward = first.call.phase == "backward"
        what = "the gradient" if is_backward else "this"
        problem = f"{what} is {self._evidence.state(last)}, and is never reduced over the ranks"
        remedy = f"{how} the ranks' values, as with all_reduce, before they are used"
        found = Diagnosis(first.node.site, problem, remedy)
        began = f"the result of {title(first.node)} is {self._evidence.state(first)}"
        found.related.append(Remark(first.node.site, began))
        handovers = self._evidence.handovers(chain)
        if not is_backward:
            ends = [x.node.site for x in chain if not user or x.node.site != user.node.site]
            statistics = [
                x.node.site for x in chain if self._walk.match(x).relation.form == form != "sum"
            ]
            found.site = (statistics[:1] or ends or [last.node.site])[-1]
            found.related += [Remark(x.node.site, "it is still so here") for x in chain[-4:]]
        if handovers:
            found.site = handovers[0 if is_backward else -1]
            found.problem = (
                f"what this line passes on is {self._evidence.state(last)}: it is never reduced"
            )
            found.related += [Remark(site, "it passes through here") for site in handovers[:3]]
        elif user and user.call.phase == "backward" and len(user.call.stack) > 1:
            problem = (
                f"{title(user.node)} needs the whole, but its input is {self._evidence.state(last)}"
            )
            found.site, found.problem = user.node.site, problem
        elif user and not is_backward:
            uses = [x for x in self._walk.inputs(user) if self._walk.maker(x) == last]
            if any(map(self._walk.is_reduced_elsewhere, uses)):
                found.site = user.node.site
                found.problem = (
                    f"this uses what is {self._evidence.state(last)}, in place of the reduced value"
                )
        if self._choices.discarded(found, chain):
            return found
        if is_backward and not (user and user.call.phase == "backward"):
            self._choices.among_the_reduced(found, chain, user, has_handover=bool(handovers))
        found.related += self._evidence.splits(first)[:3]
        return found

    def _share(self, cause: Cause) -> Diagnosis:
        last = [cause.spot, *cause.path][-1]
        problem = f"this is only rank {last.rank}'s share: it is {self._evidence.state(last)}"
        found = Diagnosis(
            last.node.site, problem, "gather the pieces, or reduce what comes of them"
        )
        found.related.append(Remark(cause.spot.node.site, "it is split from here on"))
        return found

    def _too_early(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        inputs = self._walk.inputs(spot)
        share = next(x for x in inputs if self._walk.match(x).grade == Grade.SHARE)
        state = self._evidence.state(share)
        problem = f"{title(spot.node)} comes before the reduction, while its input is {state}"
        found = Diagnosis(spot.node.site, problem, "reduce first, and apply this once to the whole")
        grades = [self._walk.match(x).grade for x in inputs]
        if is_ratio := grades == [Grade.SHARE, Grade.SHARE]:
            found.details.append("a mean of each rank's ratio is not the ratio of the totals")
            found.remedy = "reduce the sums and the counts apart, and divide afterwards"
        elif Grade.EXACT in grades:
            found.details.append("what every rank adds to its summand counts once for each rank")
            whole = self._walk.maker(inputs[grades.index(Grade.EXACT)])
            chain = self._walk.delivery(inputs[grades.index(Grade.EXACT)])[:4]
            for x in chain[-1:]:
                if x.call.way == "collective" and self._is_repeated(x, cause):
                    problem = "what is reduced here is added to, and then reduced again"
                    found.related.append(Remark(x.node.site, problem))
                    found.move_to(self._caller(x), problem)
                    found.remedy = "reduce once, after the last term has been added"
                    return found
            if whole and whole.call.phase == spot.call.phase == "backward":
                found.move_to(whole.node.site, "every rank adds all of this term's gradient")
                found.remedy = "add the term on one rank only, or divide it by the number of ranks"
                return found
        for x in inputs:
            if self._walk.match(x).grade == Grade.SHARE:
                chain, text = self._walk.share_chain(x), f"its input is {self._evidence.state(x)}"
                sites = [
                    *self._evidence.handovers(chain)[-1:],
                    chain[-1].node.site,
                    chain[0].node.site,
                ]
                found.related += [Remark(site, text) for site in sites]
                is_statistic = math.prod(x.slot.operand.shape) < math.prod(spot.slot.operand.shape)
                made = self._walk.maker(x)
                if made and made.call.way == "to_local":
                    found.move_to(made.node.site, f"to_local gives {self._evidence.state(x)}")
                elif self._walk.is_reduced_elsewhere(x):
                    found.details.append("the reduced value is at hand, but the rank's own is used")
                elif (is_statistic and x is not inputs[0]) or (
                    is_ratio
                    and sites[0] != spot.node.site
                    and (x is not inputs[0] or self._walk.match(x).relation.form == "mean")
                ):
                    found.move_to(
                        sites[0], f"this is {self._evidence.state(x)}, but is used as the whole"
                    )
        found.related += self._evidence.onward(cause)
        return found

    @staticmethod
    def _is_repeated(collective: Spot, cause: Cause) -> bool:
        return any(x.node.key.stack == collective.node.key.stack for x in cause.path[:6])

    @staticmethod
    def _caller(spot: Spot) -> str:
        """Where it is decided that a collective runs at all."""
        stack = spot.node.key.stack
        return stack[1] if stack[1:] and is_wrapper(stack[0], may_loop=True) else spot.node.site

    def _scale(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        scale = self._walk.match(spot).relation.scale
        inputs = self._walk.inputs(spot)
        form = self._walk.match(inputs[0]).relation.form if inputs else "none"
        found = self._plain(spot, "divide by the global count once, and by the ranks only once")
        if math.isnan(scale):
            found.problem = "a mean of uneven means: each rank divides by its own count"
            found.remedy = "add up sums, and divide by the count over all ranks"
        elif spot.call.way == "to_global":
            found = self._claim(cause)
        elif spot.call.way == "collective" and form in ("equal", "mean"):
            held = "copies that are already whole" if form == "equal" else "the ranks' means"
            found.problem = (
                f"{spot.call.name} adds up {held}, so the result is {factor_text(scale)}"
            )
            found.remedy = "leave it out" if form == "equal" else "divide by the number of ranks"
            if form == "equal":
                found.move_to(self._caller(spot), found.problem)
        found.details += self._evidence.settings(spot)
        if "wrapper" in spot.call.traits:
            problem = (
                "the ranks' losses sum to the one-rank loss, but DistributedDataParallel averages "
                f"their gradients, so every gradient is {factor_text(scale)}"
            )
            site = self._evidence.normaliser(spot) or spot.node.site
            return Diagnosis(site, problem, "take the mean over the rank's own batch")
        if form in ("sum", "mean") and (scaler := self._evidence.normaliser(spot)):
            found.related.append(Remark(scaler, f"each rank's share is scaled here, to a {form}"))
        if form == "equal":
            found.related += self._evidence.last_reduction(inputs[0])
        if spot.call.way is None and spot.call.settings:
            found = with_leads(found, self._evidence.leads(spot), f"by this line, {found.problem}")
        later = [
            x for x in cause.path if x.call.way == "collective" or self._walk.changed_settings(x)
        ]
        text = "the factor is not undone here"
        found.related += [
            Remark(x.node.site, text) for x in later[-2:] if "wrapper" not in x.call.traits
        ]
        return found

    def _order(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        if spot.call.way == "to_global":
            return self._claim(cause)
        found = self._plain(spot, "cut and join along the same dimension, and in the same order")
        if cause.kind == "mismatch":
            found.problem += ", unlike the tensor that it is used with"
        # A collective stacks the pieces by rank. It is what follows that must put them in place.
        stack = spot.node.key.stack
        joins = [x for x in cause.path[:8] if x.node.key.stack != stack]
        if spot.call.way == "collective" and joins:
            found.move_to(
                joins[0].node.site, f"the pieces are joined into {self._evidence.state(joins[0])}"
            )
        elif spot.call.way == "host" or self._walk.changed_settings(spot):
            found = with_leads(
                found, self._evidence.leads(spot)[:3], f"by this line, {found.problem}"
            )
        found.related += self._evidence.splits(cause.user or spot) + self._evidence.splits(spot)
        return found

    def _local(self, cause: Cause) -> Diagnosis:
        spot = cause.spot
        relation, inputs = self._walk.match(spot).relation, self._walk.inputs(spot)
        split = [x for x in inputs if self._walk.match(x).relation.form in ("pieces", "elements")]
        found = self._plain(spot, "apply it to the whole tensor, or reduce its statistics")
        is_apart = self._alignment.twin(spot.node) is None and spot.node.key in self._one.by_key
        if spot.call.way == "collective" and split:
            found.problem = (
                f"{spot.call.name} mixes tensors that are {self._evidence.state(split[0])}"
            )
            found.remedy = "each rank has its own part, which needs no reduction"
        elif len({x.slot for x in (inputs if is_apart else split)}) > 1:
            self._ill_matched(found, spot, inputs)
        elif relation.order or not split:
            found.remedy = "give the ranks pieces that make up the one-rank tensor once"
            found = with_leads(found, self._evidence.leads(spot), f"by this line, {found.problem}")
        elif spot.call.way is None:
            state = self._evidence.state(split[0])
            found.problem = (
                f"{title(spot.node)} sees only each rank's own piece of a tensor that is "
                f"{state}, and its results do not make up the one-rank result"
            )
            is_layout = (
                len(inputs) == 1 and self._walk.changed_settings(spot) and spot.slot.operand.shape
            )
            cut = self._walk.cut(split[0])
            if is_layout and self._is_fused(split[0], cut):
                found.move_to(
                    cut.node.site,
                    "this cuts a fused weight so that its parts land on different ranks",
                )
                found.remedy = "split each part among the ranks, and fuse the rank's own pieces"
            sizes = {x.shape for x in split[0].slot.operands.values()}
            if len(sizes) > 1 and math.prod(spot.slot.operand.shape) == 1:
                found.details.append("the pieces are uneven, so a mean of their means is off")
                found.remedy = "add up sums, and divide by the count over all ranks"
        found.details += self._evidence.settings(spot)
        found.related += self._evidence.splits(spot) + self._evidence.onward(cause)
        handovers = self._evidence.handovers([spot, *cause.path[:2]])
        found.related += [Remark(site, "it passes through here as it is") for site in handovers[:2]]
        if len({x.node.key.stack for x in cause.path[:2]}) == 1:
            handovers += filter(None, [self._evidence.joining(cause, spot, 2)])
        handovers = [site for site in handovers if not is_wrapper(site)]
        if handovers and not spot.slot.is_float:
            found.move_to(handovers[0], "this passes on an index into the rank's own piece")
            found.remedy = "add the offset at which the rank's piece begins"
        if spot.call.phase == "forward":
            holders = self._sources.holders(spot.call, spot.rank)[:2]
            found.related += [Remark(site, "an input is assigned here") for site in holders]
        return found

    def _is_fused(self, use: Spot, cut: Spot) -> bool:
        """Whether the pieces come from a weight's, through a product with a whole tensor."""
        chain = self._walk.share_chain(use)
        return cut.node.site != use.node.site and any(
            len(x.call.inputs) > 1
            and any(self._walk.match(y).relation.form == "equal" for y in self._walk.inputs(x))
            for x in chain
            if x.slot.side == "outputs"
        )

    def _ill_matched(self, found: Diagnosis, spot: Spot, inputs: list[Spot]) -> None:
        """Each input is part of the one-rank run, but the two do not belong together."""
        found.problem = f"the inputs of {title(spot.node)} are each right, but do not go together"
        found.remedy = "pair each piece, stage or micro-batch with its own counterpart"
        is_backward = spot.call.phase == "backward"
        suspects = []
        for x in inputs:
            chain = self._walk.delivery(x)
            if is_backward:
                own = [y for y in chain if y.call.phase == "backward"]
                suspects += [
                    Remark(site, "this passes one on as it is")
                    for site in self._evidence.handovers(own)
                ]
            else:
                found.related += [
                    Remark(site, "one passes through here")
                    for site in self._evidence.handovers(chain)
                ]
            for y in chain[-1:]:
                if y.call.way == "message" and is_backward:
                    holders = self._sources.holders(spot.call, spot.rank)
                    suspects += [
                        Remark(site, "this picks what a gradient is for") for site in holders
                    ]
                if y.call.way == "message" and (sent := self._walk.inputs(y)):
                    suspects += [
                        Remark(sent[0].node.site, "one is sent here"),
                        Remark(y.node.site, "one arrives here"),
                    ]
                elif y.call.way == "collective":
                    found.related += [
                        Remark(site, "one is exchanged here") for site in y.call.stack[:2]
                    ]
        found.related[:0] = suspects
        if suspects:
            found.move_to(suspects[0].site, f"{suspects[0].text}, and {found.problem}")
