"""Patterns for how a request wants the work done: directly, planned, in parallel, or resumed."""

from pointsman.coding.request.pattern import Pattern

_IT = r"(?:it|this|that|them|these|those|everything|the (?:\w+ ){0,2}(?:changes?|edits?|fix|work|thing|job))"
_AGENTS = r"(?:sub-?)?(?:agents?|workers?|coders?)"
_PIECES = r"(?:sub-?tasks|tasks|steps|pieces|chunks|phases|stages|milestones|tickets|stories|work items)"

DIRECT = Pattern(
    needs="direct self inline hand one single",
    en=rf"(?:do|handle|make|fix|implement|apply|edit|change|write|code|execute)(?: {_IT})?(?: all)?"
    r" (?:directly|(?:by )?yourself|in (?:one|a single) (?:go|pass|shot))(?! (?:to|from|against|via|through|on the)\b)"
    r"|do (?:it|this) inline|direct (?:execution|edit|mode)|execute_direct|yourself(?=[,.;:!]|$)",
    zh=r"直接(?:改|修改|做|动手|動手|上手|干|搞|实现|處理|处理|执行|写|开始|帮我)"
    r"|你?自己(?:直接)?(?:做|改|来|动手|完成|处理)",
    ja=r"直接(?:やっ|やら|やる|修正|直し|実装|編集|変更|対応|作業|書き換)|自分で(?:やっ|直|修正|実装|対応)"
    r"|そのまま(?:やっ|実装|直し|修正)",
    ko=r"직접 ?(?:해|하|수정|고쳐|고치|처리|구현|작업|바꿔|변경)|그냥 바로",
)
# Weaker than DIRECT: it also ends a request to go on with planned work.
JUST_DO_IT = Pattern(
    needs="just",
    en=r"just (?:do it|get it done|make the (?:changes?|edits?))",
    zh=r"改就[行好完是]",
    ja=r"いいからやって",
    ko=r"그냥 (?:해|고쳐|수정해)",
)
BREAKDOWN = Pattern(
    needs="scope map sketch ticket break broken split divide slice chop carve decompos plan task step roadmap delegat"
    " hand organi turn",
    en=rf"(?<!the )(?<!a )break(?:ing)? ?(?:{_IT} |things )?(?:down|up)(?! (?:of|by|per)\b)|broken (?:down|into)"
    rf"|(?:slice|chop|carve|split|divide) (?:it|this|the work)(?: up|(?=:))"
    rf"|(?:as|into) (?:\w+ )?(?:sub-?tasks|tasks|tickets)"
    r"|(?:scope|map|sketch) (?:it |this )?out|(?:step-by-step|implementation|phased) plan|plan first"
    r"|(?:needs?|requires?|deserves?) (?:\w+ )?(?:planning|breaking down|splitting up)"
    r"|break (?:the|our|my|this) (?:[\w-]+ ){1,5}down(?! by)"
    rf"|(?:break|split|divide|slice|chop|carve|decompose|organi[sz]e"
    rf"|turn)\w{{0,4}} [^.;\n]{{0,80}}?into (?:[\w-]+ ){{0,2}}{_PIECES}"
    r"|decompose|(?:task|work) breakdown"
    r"|(?:^|(?<=[.,;:!?] )|(?<=please )|(?<=you )|(?<=to )|(?<=let's )|(?<=me )|(?<=and )|(?<=first )|(?<=then ))"
    r"plan(?= (?:out|it|this|that|the|a|an|our|how|first|and|for|\w*tasks|\w+ing)\b)"
    r"|(?:make|create|write|draft|draw up|give me|need|want|come up with|put together|prepare|propose|lay out|map out"
    r"|outline|list|generate|set up|work out|figure out|define|identify|produce|devise|build|sketch|start with"
    r"|begin with)(?: up| me)? (?:an? |the |some )?"
    r"(?:(?:to-?do )?list of )?"
    r"(?:(?:detailed|proper|full|new|fresh|phased|step-by-step|implementation|migration|rollout|project|task"
    r"|work) ){0,2}"
    r"(?:plan(?= (?:for|to|first|with|before|of|and|that)\b|[.,:;]|$)|roadmap for|sub-?tasks|task (?:list|folder) for"
    r"|(?:tasks|steps) (?:for|to|needed)|breakdown(?= first|[.,:;]|$| of (?:the )?(?:work|tasks|steps)| for))"
    rf"|delegate(?= (?:{_IT}|to)\b|[.,:;]|$)|(?:use|to|via|through|ask|like|want|let|have) (?:the )?task[ -]?manager"
    r"(?! (?:app|page|screen|ui|class|component|window|to (?:show|display|list|sort)))",
    zh=r"拆[分解]?(?:一下)?[成为為][^,。]{0,8}?(?:任务|任務|步骤|步驟|阶段|几步)"
    r"|(?:任务|任務|需求|工作)(?:拆[分解]|分解)|拆解|[拆分][分解]?(?:一下|下)?子?任[务務]"
    r"|分解[成为一]|分成[^,。]{0,6}?(?:任务|步骤|阶段)"
    r"|(?:制定|做|列|出|写|拟)一?[个份下][^,。]{0,24}?(?:计划|計劃|計畫|规划)(?!任务)|制定[^,。]{0,24}?计划"
    r"|规划|規劃|列出[^,。]{0,10}?(?:任务|步骤)|委派",
    ja=r"(?:タスク|ステップ|段階|工程|作業|フェーズ)[にをへ]?(?:分解|分割|分け|切り|細分|洗い出|落とし)"
    r"|計画[をも]?(?:立て|作|練|し)|プランを(?:立て|作)"
    r"|段取り|ブレ[イー]クダウン|タスク化|委[任譲]し",
    ko=r"(?:작업|태스크|단계|단위)들?(?:으로|로|을|를|별로)? ?(?:잘게 )?(?:나[눠누눌]|쪼[개갤]|분[해할리])"
    r"|계획[을도]? ?(?:먼저 |부터 |좀 )?(?:세[워우]|짜|수립|만들|작성)"
    r"|계획부터|세분화|위임[해하]",
)
# Words that mean a breakdown only when they are denied: "no subtasks", "skip the planning".
PLANNING = Pattern(
    needs="plan task breakdown delegat split agent hand project overthink",
    en=rf"(?:planning|planner|plan|breakdown|task[ -]?manager|task (?:list|folder|files)|subtasks|sub-?agents?"
    rf"|hand-?offs?)"
    r"(?= (?:needed|required|necessary|for this|first|step|stage|phase|please|and|just|or|this time|here|it|this)\b"
    r"| ?[-—–.,:;!)]|$)"
    rf"|(?:turn|make) {_IT} (?:into )?a (?:\w+ )?project|overthink|over-?plan"
    rf"|delegat(?:e|ing|ion)|split(?:ting)? (?:{_IT}|anything)(?: up)?|hand(?:ing)? {_IT} (?:off|over)",
    zh=r"拆分?|计划|計劃|规划|委[派托]|分派|子任务|子代理",
    ja=r"分[解割]|計画|委[任譲]|サブタスク|プラン",
    ko=r"계획|위임|분[해할]|나누|나눌|쪼개|쪼갤|하위 작업",
)
DISCOVERY = Pattern(
    needs="explor investigat research survey study scout discover look find figure work read check see dig unclear "
    "convention pattern standard learn context familiar new understand locate track",
    en=r"(?:explore|investigate|research|survey|study|scout|look (?:around|into|through)|dig (?:into|through))"
    r"(?= (?:the|our|how|what|why|where|which|whether|first|this|it|a bit|and|before|existing)\b|[.,:;]|$)"
    r"|(?:use|run) (?:the )?context ?scout|need\w* (?:\w+ ){0,2}discover\w*|discovery first"
    r"|discover (?:how|what|the|our)"
    r"|(?:find|see|look (?:at|for|up)|check|read(?: up on)?|learn) (?:[\w'-]+ ){0,4}(?:patterns|conventions|standards)"
    r"|look (?:it|that|this) up (?:first|before)|(?:which|what) (?:conventions?|patterns?|standards?) (?:we|this|the)"
    r"|(?:find(?: out)?|figure out|work out|look at|see|check|understand) (?:first )?(?:where"
    r"|which (?:files?|modules?|parts?)"
    r"|how (?:we|other|the (?:rest|other|existing))|what (?:we|already))"
    r"|(?:check|look|read|understand|learn)(?: [\w']+){0,5} (?:first(?! \w)"
    r"|before (?:you|changing|writing|editing|touching))"
    r"|before (?:you )?(?:\w+ ){1,3}?(?:anything|code),? (?:look|read|check|find|learn|get)|get (?:familiar|to know)"
    r"|(?:gather|get|load|find) (?:some |the |more )?context"
    r"|unclear (?:pattern|standard|approach)s?|no context (?:found|available|yet)|new (?:domain|technology|framework)",
    zh=r"先[^,。]{0,6}?(?:看看|看一?下|了解|瞭解|调研|調研|研究|调查|熟悉|摸清|找找|找出|找一?下|查|梳理|探索)|调研"
    r"|排查|探索",
    ja=r"(?:まず|先に|前に)[^。]{0,30}?(?:調べ|調査|確認|把握|探し|読ん)|調査し|調べて",
    ko=r"먼저[^.]{0,30}?(?:살펴|조사|파악|찾아|알아|확인|훑어)|조사[해부]|(?:살펴|찾아|알아)[보봐]|파악[해하부]",
)
# As PLANNING: "skip discovery", "no need to look around".
LOOKING = Pattern(
    needs="explor discover research search scout look context investigat",
    en=r"explor(?:e|ing|ation)|discovery|research(?:ing)?|investigat(?:e|ing|ion)|(?:context ?)?scout(?:ing)?"
    r"|look(?:ing)? around|search(?:ing)? the (?:repo|code)\w*|(?:gather|look for|load)\w* context"
    r"|context (?:search|gathering)",
    zh=r"调研|调查|探索|看代码",
    ja=r"調査|調べ|探索",
    ko=r"조사|탐색|살펴",
)
AT_ONCE = Pattern(
    needs="parallel concurrent simultaneous same once side batch together",
    en=r"in parallel|paralleli[sz]e|parallel(?=[,.:;]|$)|concurrently|simultaneously|at the same time|at once"
    r"|side by side|(?:as|in) (?:a|one) batch|(?:do|run|start) (?:\w+ ){1,4}together",
    zh=r"并行|並行|并发(?:执行|处理|完成|做|地)|同[时時]|一起(?:做|跑|处理|执行)",
    ja=r"並[列行]|同時|パラレル|一斉に",
    ko=r"병렬|동시에|동시 |병행|한꺼번에",
)
# These can only be about who does the work, not about what the code should do.
FAN_OUT = Pattern(
    needs="parallel concurrent simultaneous same once side batch fan farm conquer agent worker coder isolated together",
    en=r"(?:do|run|handle|tackle|execute|work on|knock out|get|take|process|start|kick off|launch|complete|finish)"
    r" (?:all (?:of )?)?(?:these|those|them|both|all|the following)(?: (?:two|three|four|five|six|\d+))?"
    r"(?: (?:\w+ )?(?:tasks|jobs|things|chores|fixes|changes|items|edits))?(?: done)?,?"
    r" (?:in parallel|concurrently|simultaneously|at the same time|at once|side by side|together(?=:))"
    r"|work (?:in parallel|concurrently) on|(?:in parallel|concurrently|simultaneously)(?: please)?:"
    rf"|(?:split|divide|share|spread|farm|hand) (?:these|them|this|the work) (?:out |up |off )?(?:between|among|across"
    rf"|to) (?:\w+ )?{_AGENTS}(?<=s)"
    r"|(?:^|(?<=[.!] ))(?:in parallel|concurrently|simultaneously"
    r"|(?:parallel|isolated|concurrent) (?:sub)?(?:tasks|jobs))(?: please)?(?=[:,])"
    r"|paralleli[sz]e (?:these|the following|them|(?:this|it|the work)(?=[:,.]|$))|divide and conquer(?=:)"
    r"|(?:^|(?<=[.,;:] ))(?:please )?(?:fan (?:\w+ )?out"
    r"|batch[ -](?:execute|process|run|these|them)|farm (?:these|them) out)"
    r"(?= ?[:,.]| (?:up|these|the following|across|to|over)\b| the (?:\w+ )?(?:sub)?tasks)"
    rf"|(?:one|an?|separate|its own|their own) (?:separate )?(?:sub-?)?(?:agent|coder)s? (?:each|per|for each|apiece)"
    rf"|one worker (?:each|apiece)"
    rf"|(?:separate|parallel|different) (?:sub-?)?(?:agents|coders)|its own (?:sub-?)?agent"
    rf"|one {_AGENTS} [^.]{{3,80}}(?:another|a second|the other)"
    r"|(?:two|three|four|five|six|\d+|several|multiple) (?:sub-?agents|coders|agents (?:on|to|for|at|in parallel)"
    r"|agents(?=[,:]))|(?:spin up|spawn|launch|dispatch|fire off) (?:\w+ )?(?:sub-?agents|coders)"
    r"|(?<=, )separate workers|(?:agent|coder|worker) (?:per|for each) (?:file|task|job|item|module"
    r"|package)",
    zh=r"(?:并行|並行|同[时時]|并发)地?(?:处理|處理|执行|執行|完成|做|进行|推进|搞定)(?:一下)?(?:以下|下面|下列"
    r"|这[些几两三四五]|這|[:])"
    r"|(?:每[个项件][^,。]{0,6}|各)(?:派|用|分配|交给)?一个 ?(?:agent|代理|智能体)|分头"
    r"|[两三四五几多\d] ?个 ?(?:agent|子?代理|智能体)",
    ja=r"(?:以下|次|これら)[^。]{0,14}(?:並[列行]|同時)(?:で|に|して)(?:進め|やっ|実行し|対応|処理し|お願い)|手分け"
    r"|別々のエージェント",
    ko=r"(?:다음|아래|이) [^.]{0,20}(?:병렬로|동시에) ?(?:진행|처리|실행|해|작업)|에이전트 ?(?:하나씩|한 ?[명개]씩)"
    r"|각각 (?:다른|별도의?) 에이전트",
)
INDEPENDENT = Pattern(
    needs="independent unrelated isolated separate depend overlap share touch alone order",
    en=r"(?:independent|unrelated|isolated|separate) (?:\w+ )?(?:(?:sub)?tasks|jobs|chores|fixes|changes|things|items"
    r"|edits)"
    r"|(?:are|they're|all|fully|completely|each is) (?:independent|unrelated|isolated)|independently|independent of"
    r"|(?:don't|do not|none|neither)(?: of \w+)? (?:depends? on|overlaps?|touch(?:es)? (?:each|the same|the other)"
    r"|share)"
    r"|no (?:dependenc(?:y|ies) between|overlap|shared files)|share (?:nothing|no)|nothing overlaps|stands? alone"
    r"|in any order|order (?:doesn't|does not) matter",
    zh=r"互不|[互相彼此]{2}[独獨]立|[独獨]立的?(?:任务|任務|小|事|工作|改动)|[没沒]有依[赖賴]|无依赖|各自独立|不相关",
    ja=r"独立|依存(?:関係)?[はのが]?(?:な|ありま|しな|してい[なま])|無関係",
    ko=r"독립|의존(?:성| ?관계)?[이가은는]? ?없|서로 (?:관련|상관|무관)|무관",
)
# What makes "in parallel" or "at the same time" a fact about the program.
PROGRAM_BEHAVIOUR = Pattern(
    en=r"(?:make(?! these| the following)|makes|that \w+s|which|let|allow|so|when|whenever|if|should|support|enable"
    r"|while|because"
    r"|to (?:run|fetch|load|send|process"
    r"|download|upload|execute|call)|are|is|crash\w*|fail\w*)\b[^.:;\n]{0,70}(?:in parallel|concurrently|simultaneously"
    r"|at the same time|at once)",
    zh=r"(?:改[成为]|支持|让|允许|实现|使用?)[^,。:]{0,16}(?:并行|並行|同时|并发)"
    r"|(?:并行|同时)[^,。:]{0,12}(?:时|会|导致)|,同时(?!做|进行|处理|执行|推进|开)",
    ja=r"(?:並[列行]|同時)[^。:]{0,14}(?:ように|と、|とき|場合|バグ|化し|に変)",
    ko=r"(?:병렬|동시)[^.:]{0,16}(?:도록|하면|되면|되게|하게|[할될] 때|버그|바꿔|변경)",
)
IN_TURN = Pattern(
    needs="time sequen serial order one other first single",
    en=r"one (?:\w+ )?at a time|one by one|sequential(?:ly)?|serially|in (?:sequence|(?:this |that )?order(?! to))"
    r"|one after (?:the other|another)|(?:only|just) (?:do )?(?:one|a single|the (?:first|next) (?:one|(?:sub)?task))",
    zh=r"一[个個]一[个個]|一个个|逐[个個一]|依次|按顺序|按順序|串行|一次(?:只做)?一个|只做一个",
    ja=r"[一1ひ]と?[つ個件]ずつ|順番に|順に|順次|直列|[一1]つだけ",
    ko=r"하나씩|한 ?개씩|순서대로|차례[대로]|순차|하나만",
)
GO_ON = Pattern(
    needs="continu resum carry keep pick go proceed next finish remain rest left back work on wrap complet task "
    "return line where done ready forward progress from through",
    en=r"(?<!the )(?<!a )(?<!with )(?<!my )(?:continue|resume)(?!s\b"
    r"| (?:button|statement|keyword|link|parser|upload|page|is|are|does)\b)"
    r"|carry on|keep (?:going|working|at it|on|moving)|pick (?:\w+ ){0,4}up|proceed|go on"
    r"|(?:get|crack|press|push|move) on"
    r"|(?:go|get|come|switch) back to|^back to|return to|over the line|the remaining|(?:work|get|go) through|onwards?"
    r"|(?:next|remaining|outstanding|pending|open|ready|unblocked|current"
    r"|unfinished|in-progress)"
    r" (?:\w+ )?(?:(?:sub-?)?tasks?|steps?|ones?|items?|pieces?|bits?|parts?|work|batch|up)"
    r"|(?:what|whatever|everything|anything)(?: that)?(?:'s| is|s) (?:next|left|ready|open|pending)"
    r"|(?:^|(?<=[.,!] ))next(?=[ ,.!]*(?:please)?\W*$)|the rest|left off|where we (?:were|stopped)|finish(?:ed|ing)?"
    r"|wrap (?:\w+ ){0,3}up|work on|complete (?:it|the|our)|progress on"
    r"|(?:move|push|take) [\w -]{1,30} (?:forward|along)|from there|see [\w -]{1,30} through"
    r"|(?:parallel|isolated|independent) (?:sub-?)?tasks|(?:the|all|any) sub-?tasks|(?:the|our) (?:task list|plan)"
    r"|get [\w -]{1,30} done",
    zh=r"[继繼][续續]|接[着著]|下一[个個步项]|剩[下余餘]|没做完|未完成|做完|收尾|恢复[^,。]{0,6}(?:任务|工作)|往下做"
    r"|推进|子任[务務]|[并並]行的?任[务務]",
    ja=r"続き|続け|続行|再開|次の(?:サブ)?(?:タスク|作業|ステップ)|次[へに]|残り|残って|進めて|仕上げ|終わらせ|やりかけ"
    r"|サブタスク|並列タスク",
    ko=r"계속(?! [가-힣]*(?:실패|나와|나요|발생|떠|죽|오류|에러))|이어서|이어가|재개"
    r"|다음 ?(?:하위 |서브)?(?:작업|태스크|단계|거)|남은|나머지|마저|마무리|하던|하위 작업|서브태스크|병렬 작업",
)
# Going on is a clause of its own, so the other words need not name the work.
GO_ON_ALONE = Pattern(
    en=r"(?:^|(?<=[.,;!] )|(?<=then ))(?:please |so |now )?(?:continue|resume|carry on|keep going)"
    r"(?=[.,;!]|$| and| but)|left off"
    r"|next (?:sub)?task|subtasks|(?:remaining|ready|pending|open) tasks",
    zh=r"(?:^|,)请?[继繼][续續]吧?(?:[,。!]|$)|子任[务務]",
    ja=r"(?:^|、)(?:続き|続け)|サブタスク",
    ko=r"(?:^|, )(?:계속|이어서)|하던",
)
# Words of an order. Where no order was recognised, they are a reason to be less sure.
LOOSE_ENDS = Pattern(
    en=r"parallel|concurrent\w*|simultaneous\w*|(?:sub-?)?agents|delegat\w+|sub-?tasks?|planning|project|conventions"
    r"|patterns|yourself",
    zh=r"并行|子任务|拆|委派|规范",
    ja=r"並[列行]|サブタスク|分[解割]|規約",
    ko=r"병렬|하위 작업|나[누눠]|컨벤션",
)
# Planned work, spoken of without a name.
BACKLOG = Pattern(
    en=r"(?:sub-?)?tasks?|(?:un)?blocked|ready|backlog|plan", zh="任[务務]", ja="タスク", ko="작업|태스크"
)
# The planned work is named only to be put to one side.
SET_ASIDE = Pattern(
    needs="ignor forget aside park pause shelve leave unrelated nothing part separate scratch afresh over mind hold not"
    " skip except wait done finished"
    " drop",
    en=r"(?:ignore|ignoring|forget|never ?mind|park|pause|shelve|drop|(?:set|put) aside)(?: about)? (?:[\w-]+ ){0,4}?"
    r"(?:(?:sub)?tasks?|plan|folders?|work|for now|for later)"
    r"|(?:leave|put|set) (?:[\w-]+ ){1,4}(?:for now|for later|aside|on hold)"
    r"|(?:unrelated to|nothing to do with|not part of|separate from)(?! each| one)|start (?:over|afresh|from scratch)"
    r"|^(?:not|skip|except)|leave .{1,40} alone|can wait|is (?:done|finished)",
    zh=r"先?(?:别管|不管|不用管|忽略|搁置|暂停)|先放|放一边|[和与跟][^,。]{1,16}无关",
    ja=r"無視|置いとい|置いておい|後回し|とは(?:別|関係な|無関係)|中断して",
    ko=r"무시하|놔두|제쳐|미루고|미뤄|[와과][는]? (?:별개|상관없|무관)|중단하",
)
