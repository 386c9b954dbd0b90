"""The English word lists of the text perturbations."""

_ALIKE = """
accept/except ad/add affect/effect air/heir aisle/isle allowed/aloud altar/alter ate/eight bail/bale
bare/bear base/bass be/bee beach/beech beat/beet berry/bury blew/blue board/bored brake/break bread/bred
buy/by/bye capital/capitol cell/sell cent/scent/sent cereal/serial cheap/cheep chord/cord cite/sight/site
coarse/course complement/compliment council/counsel creak/creek cue/queue days/daze dear/deer dew/due
die/dye discreet/discrete dual/duel fair/fare feat/feet find/fined flair/flare flaw/floor flea/flee
flew/flu flour/flower for/four forth/fourth foul/fowl grate/great groan/grown guessed/guest hair/hare
hall/haul heal/heel hear/here heard/herd hi/high higher/hire him/hymn hole/whole holy/wholly hour/our
idle/idol in/inn it's/its knew/new knight/night knot/not know/no knows/nose lead/led leak/leek
lessen/lesson loan/lone made/maid mail/male main/mane manner/manor meat/meet medal/meddle might/mite
mind/mined miner/minor missed/mist morning/mourning none/nun oar/or/ore one/won pail/pale pain/pane
pair/pear passed/past patience/patients pause/paws peace/piece peak/peek plain/plane poor/pour
pray/prey presence/presents principal/principle profit/prophet rain/reign/rein raise/rays rap/wrap
read/reed real/reel right/rite/write ring/wring road/rode role/roll root/route rose/rows sail/sale
scene/seen sea/see seam/seem sew/so/sow side/sighed sole/soul some/sum son/sun stair/stare stake/steak
stationary/stationery steal/steel storey/story straight/strait suite/sweet tail/tale team/teem
than/then their/there/they're threw/through throne/thrown thyme/time tide/tied to/too/two toe/tow
vain/vein vary/very waist/waste wait/weight war/wore warn/worn way/weigh weak/week wear/where
weather/whether which/witch whine/wine who's/whose wood/would you're/your
"""
HOMOPHONES = {
    word: tuple(other for other in group.split("/") if other != word)
    for group in _ALIKE.split()
    for word in group.split("/")
}

_MISREAD = (
    "a/o b/h b/6 c/e e/c f/t g/q g/9 h/b i/1 i/l j/i l/1 l/I m/rn n/u n/ri o/0 o/c q/g rn/m s/5 t/f u/v v/y "
    "w/vv y/v z/2 d/cl cl/d B/8 C/G D/O E/F G/6 I/l I/1 O/0 Q/O S/5 U/V Z/2 0/O 1/l 2/Z 5/S 6/b 8/B"
)
LOOK_ALIKES = tuple((pair.split("/")[0], pair.split("/")[1]) for pair in _MISREAD.split())
"""What is printed, and what a scanner may read for it."""

DISTRACTORS = (
    "This was written on a Tuesday.",
    "The building has four floors.",
    "Sent from my phone.",
    "A week has seven days.",
    "The bus stops at the corner.",
    "There is a table in the room.",
    "The reference number is 4821.",
    "My neighbour owns a bicycle.",
    "The text continues on the next page.",
    "It is a quarter past three.",
    "The door is on the left.",
    "Paper is made from wood.",
    "The list is in alphabetical order.",
    "The river runs from north to south.",
    "Two and two make four.",
    "The keys are in the drawer.",
)
"""Each states a fact that bears on no opinion."""
