"""Patterns for how large the requested work is, and for whether any work is requested."""

from pointsman.coding.request.pattern import Pattern

_LIST = r"§(?:,? (?:and |or )?§)*"

# What follows a number that counts files, or things that have a file each.
FILES_AFTER_NUMBER = Pattern(
    en=r"^(?:\+|-odd|-ish|-plus)?(?:-| (?:or (?:so|more) "
    r"|of (?:the|our) )?(?:(?!of|to|in|per|for|and|mb|kb|gb)[\w-]+ ){0,2})"
    r"(?:files?|modules|components|services|packages|controllers|handlers|screens|microservices|classes|repos|templates"
    r"|endpoints|pages|places|scripts|call sites)",
    zh=r"^ ?[多来几]?[个個份][^,。的]{0,6}?(?:文件|檔案|档案|模[块組]|组件|服务|页面|接口)",
    ja=r"^ ?(?:[つ個本]の?|以上の)?[^、。をにの]{0,5}?(?:ファイル|モジュール|コンポーネント|サービス|画面)",
    ko=r"^ ?개의? ?(?:[^ ,.]{1,6} )?(?:파일|모듈|컴포넌트|서비스|화면)|^ ?파일",
)
FILES_BEFORE_NUMBER = Pattern(
    needs="file",
    en=r"(?:files(?: involved| affected| touched)?|file count) ?[:=] ?$",
    zh=r"文件(?:数|有|共|大概|大约){1,3} ?$",
    ja=r"ファイル(?:数?[はが]|約)* ?$",
    ko=r"(?:파일|모듈|컴포넌트)[은이]? ?(?:약 |총 )?$",
)
# A number of files that is a fact about the program: "fails with more than 10 files".
QUANTITY_BEFORE_NUMBER = Pattern(
    en=r"(?:upload\w*|select\w*|attach\w*|download\w*|up to|at most|limit\w*(?: \w+){0,3}|max\w*(?: of)?|than|keeps?"
    r"|last"
    r"|first|shows?|lists?|allows?|accepts?|returns?|given|when \w+(?: \w+)?|only \w+s) $",
    zh=r"(?:上传|超过|最多|选择|保留|下载|限制为?)了? ?$",
    ja=r"(?:最大|上限[はを]?) ?$",
    ko=r"(?:최대|최근) ?(?:파일 )?$",
)
# Files that are named as examples or as out of bounds.
BYSTANDERS = Pattern(
    needs="§",
    en=rf"(?:(?:don't|not|never|without) (?:touch|chang|edit|modify)\w*|leave|leaving|except|but not|see|like(?: in)?"
    rf"|as in|based on"
    rf"|according to|(?:pattern|style|approach|example|described|done|documented|used) (?:in|of|from|by)|imported by"
    rf"|same as|match(?:es|ing)?) {_LIST}",
    zh=r"(?:参考|参照|仿照|不要[动改]|别[动改]) ?§(?: ?[、,和] ?§)*",
    ja=r"§(?: ?[、と] ?§)* ?(?:を参考|と同じ|は(?:触ら|変更し|変え)(?:ない|ず))",
    ko=r"§(?:[,와과] ?§)* ?(?:[을를]? ?참고|처럼|[은는] (?:건드리|수정하)지)",
)
SMALL = Pattern(
    en=r"typos?|spelling|grammar|punctuation|wording|indentation|(?:dead|broken) link|misspel\w+"
    r"|(?:single|one|this|that)[ -](?:file|line|liner|word|function|method)"
    r"|straightforward|trivial|couple of (?:files|lines)"
    r"|(?:simple|small|tiny|quick|minor|little) (?:change|update|fix|tweak|edit)|off[ -]by[ -]one|lines? \d+"
    r"|(?:add|update|fix|remove|delete|write|correct"
    r"|drop) (?:[\w-]+ ){0,3}(?:comment(?!s? (?:system|section|feature|thread|box))"
    r"|docstring|import|semicolon|log (?:line|statement)|console\.log|print statement|null check|type hint|todo"
    r"|whitespace|badge|alt text)s?"
    r"|bump|pin \S+ (?:to|at)|comment out|(?:pin|upgrade|update"
    r"|downgrade) [\w@/.-]+(?: version)?(?: from \S+)? to v?\d+\.[\d.]+|copyright year"
    r"|version number",
    zh=r"版权年份|标点|缩进|[错錯][别別]字|拼[写寫]|笔误|(?:加|添加|补|更新|修改|删[除掉])[^,。]{0,6}注[释釋]|单个文件"
    r"|[这這][个個](?:文件|函数)|一行|第 ?\d+ ?行|小改动|简单的?[修改]|版本号",
    ja=r"著作権|リンク切れ|誤字|脱字|タイポ|スペル|綴り|コメントを(?:[^、。]{0,4})(?:追加|付け|直|修正|更新|削除)"
    r"|[1一]行|\d+ ?行目"
    r"|この(?:ファイル|関数)|(?:簡単|軽微|小さ)な(?:修正|変更)|バージョン番号",
    ko=r"저작권|들여쓰기|오타|오탈자|철자|맞춤법|주석|한 ?줄|\d+ ?(?:번째 )?(?:줄|행)|이 (?:파일|함수)"
    r"|(?:간단한|사소한) (?:수정|변경)"
    r"|버전 ?번호",
)
_DETAIL = (
    r"label|title|text|heading|colou?r|timeout|port|default|limit|placeholder|message|font|padding|margin|width|height"
    r"|size|url|link|name|variable|constant|level|icon|year|flag|tooltip|wording|version|button|value"
)
# One visible detail, or one switch, which is found at a glance and changed in one place.
ONE_DETAIL = Pattern(
    en=rf"(?:the|an?) (?:[\w-]+ ){{0,3}}(?:{_DETAIL}|attribute|logo|favicon|index on|caption"
    rf"|spacing)(?! (?:system|service|feature|queue|history|picker))"
    r"|^(?:turn (?:off|on)|disable|rename)|^(?:remove|delete) the (?:\w+ ){1,3}(?:from|in|on)",
    zh=r"标题|文案|按钮|颜色|图标|链接|字号|端口|默认值|重命名",
    ja=r"タイトル|文言|ボタン|アイコン|リンク|ラベル|ポート|デフォルト値",
    ko=r"제목|문구|버튼|색상|아이콘|링크|라벨|포트|기본값",
)
# The request gives the new value, so only the typing is left.
EXACT_EDIT = Pattern(
    needs="chang set renam replac swap switch updat increas decreas rais lower reduc make turn should say",
    en=r"(?:change|set|rename|replace|swap|switch|update|increase|decrease|raise|lower|reduce) [^.;\n]{0,80}?"
    rf"(?:(?:to|with|for) (?:\"\"|¤|[#$]?\d|true|false)|\b(?:{_DETAIL})\b[^.;\n]{{0,50}}? (?:to|with)\b)\w*"
    r"|make [^.;\n]{0,50}?(?:\d\w*|red|blue|green|grey|gray|black|white|bold|italic|optional|required|uppercase"
    r"|lowercase)(?=[.,;]|$| instead| [io]n the)"
    r"|should (?:say|read|be) (?:\"\"|\d+)",
    zh=r"(?:改[成为為]|[设調调换換][置整]?[成为為到]|重命名为|改到|升级到) ?(?:\"\"|¤|[\d#]|true|false|.色)",
    ja=r"(?:\"\"|¤|\d[^、。 ]{0,3}|\d ?[^、。 ]{1,3}|true|false|[色赤青緑]) ?[にへ](?:変更|変え|して|設定|修正|リネーム"
    r"|上げ|下げ|直)",
    ko=r"(?:\"\"|¤|\d[^ ]{0,3}|true|false|색) ?으?로 ?(?:바꿔|바꾸|변경|수정|설정|늘려|줄여|올려)",
)
# The change goes beyond the files that are named.
SPREADS = Pattern(
    needs="other call import use across every through",
    en=r"other (?:\w+ )?(?:files|modules)|(?:its|their|the) (?:\w+ )?(?:callers|call sites)"
    r"|that (?:import|use|call)s? it"
    r"|across|everywhere|throughout",
    zh=r"其他|涉及|所有(?:调用|引用)|等 ?\S{1,3} ?个",
    ja=r"他の|など|呼び出し元",
    ko=r"다른|호출하는|걸쳐|등 ",
)
# The files that are counted come on top of those that are named.
ON_TOP = Pattern(
    needs="§",
    en=r"§,? (?:plus|and|along with|as well as) (?:their|its|the|another|about|\w+ (?:other|more))",
    zh=r"§ ?(?:以及|和|还有)(?:另外|其他)",
    ja=r"§ ?と[、,]?(?:その)?(?:他|ほか)",
    ko=r"§ ?(?:외에?|[와과] 다른)",
)
SWEEPING = Pattern(
    needs="every across through all whole entire wide each",
    en=r"everywhere|(?:across|throughout|all over) (?:the |our |all |every )"
    r"|(?:repo|project|codebase|app|site|system)[ -]wide"
    r"|(?:the whole|the entire|our whole|our entire) (?:\w+ )?(?:app\w*|code ?base|repo\w*|project|backend|frontend"
    r"|site|system|api|ui|stack|service|monolith|suite)"
    r"|(?:every|each|all(?: of)?(?: the| our| its)?) (?:\w+ )?(?:file|module|service|endpoint|component|page|screen"
    r"|package|caller|call site|usage|controller|handler|route|model)s?",
    zh=r"整[个個](?:项目|專案|系统|应用|代码|仓库|[前后]端)|全[局站]"
    r"|所有的?[^,。]{0,4}(?:文件|模块|接口|页面|服务|组件|地方)",
    ja=r"(?:プロジェクト|アプリ|システム|コード(?:ベース)?|リポジトリ|エンド|サイト)全体"
    r"|(?:すべて|全て)の[^、。]{0,4}(?:ファイル|画面|api|モジュール|サービス|箇所)|全(?:画面|ファイル|ページ)",
    ko=r"(?:프로젝트|앱|시스템|코드베이스|엔드|서비스) ?전[체반]"
    r"|(?:전체|모든) (?:프로젝트|앱|파일|화면|api|모듈|서비스|페이지)",
)
REBUILD = Pattern(
    needs="migrat rewrit port convert architect redesign overhaul rebuild move split",
    en=r"migrate|rewrite|port|convert|re-?architect|redesign|overhaul|rebuild|move|split",
    zh=r"迁移|遷移|重[写寫构構做]",
    ja=r"移行|書き直|作り直|刷新|リプレ[イー]ス",
    ko=r"마이그레이션|이전|전환|재작성|재설계|개편",
)
COMPLEX = Pattern(
    needs="complex multi full end several many dozens large big major depend",
    en=r"front-?end.{1,60}back-?end|back-?end.{1,60}front-?end"
    r"|(?:complex|multi-?(?:step|component|part|service|stage)|large|big|major)(?: [\w-]+){0,2} (?:feature|system"
    r"|workflow|refactor\w*|project|migration)"
    r"|full[ -]stack|end[ -]to[ -]end(?! tests?)|(?:several|multiple|many|dozens of) (?:\w+ )?(?:files|components"
    r"|modules|services|layers|packages)"
    r"|with dependencies|depends? on (?:each other|one another|the (?:previous|last|first|one before))",
    zh=r"复杂的?[^,。]{0,6}(?:功能|系统)|多[个個](?:文件|模块|组件|服务)|全栈|几十个文件|前后端",
    ja=r"複雑な[^、。]{0,8}(?:機能|システム)|複数の?(?:ファイル|モジュール|コンポーネント|サービス)|大規模"
    r"|フルスタック",
    ko=r"복잡한 [^,.]{0,8}(?:기능|시스템)|여러 (?:개의 )?(?:파일|모듈|컴포넌트|서비스)|대규모|풀스택",
)
# Large by its nature, though nothing says which files it takes.
SYSTEM = Pattern(
    needs="system platform pipeline service dashboard portal engine scratch app middleware",
    en=r"(?:build|create|implement|add|design|develop|set up|write|need) (?:an?|the"
    r"|our)(?: (?!to|for|in|of|on)[\w-]+){0,4}"
    r" (?:(?:sub)?system|platform|pipeline|(?:micro)?service|dashboard|portal|engine|app"
    r"|application)(?! \w+(?:ing|er|ge|ck)\b)"
    r"|from scratch|with middleware",
    zh=r"(?:实现|搭建|开发|构建|做|设计)一?[个套][^,。]{0,12}(?:系统|平台|后台)|从零",
    ja=r"(?:システム|基盤|プラットフォーム)を(?:作|構築|実装|開発)|ゼロから",
    ko=r"(?:시스템|플랫폼)[을를]? ?(?:만들|구축|구현|개발)|처음부터",
)
LAYERS = (
    Pattern(
        needs="database db schema migration table model storage",
        en=r"database|db|schema|migrations?|tables?|(?:data )?models?|storage",
        zh=r"数据[库表]|資料庫|表结构|模型",
        ja=r"db|データベース|テーブル|スキーマ|マイグレーション|モデル",
        ko=r"db|데이터베이스|테이블|스키마|모델",
    ),
    Pattern(
        needs="api endpoint back server route controller resolver",
        en=r"api|endpoints?|back-?end|server|routes|controllers?|resolvers?",
        zh=r"api|接口|[后後]端|服务端",
        ja=r"api|バックエンド|サーバー|エンドポイント",
        ko=r"api|백엔드|서버|엔드포인트",
    ),
    Pattern(
        needs="ui front page screen client dashboard view form web",
        en=r"ui|front-?end|pages?|screens?|client|dashboard|views?|forms?|web app",
        zh=r"ui|前端|页面|界面|客户端",
        ja=r"ui|フロント|画面",
        ko=r"ui|프[론런]트|화면|페이지",
    ),
    Pattern(
        needs="worker queue cron job webhook schedul mobile ios android cli sdk",
        en=r"workers?|queue|cron|(?:background|nightly) jobs?|webhooks?|scheduler|mobile app|ios|android|cli|sdk",
        zh=r"队列|定时任务|移动端|小程序",
        ja=r"キュー|バッチ|ワーカー|モバイル",
        ko=r"큐|배치|워커|모바일",
    ),
)
# A list of these is one edit, not several components.
DETAILS = Pattern(
    needs="field column option flag param argument propert attribute key value colo header word import variable case",
    en=r"fields|columns|options|flags|param(?:eter)?s|arguments|properties|attributes|keys|values|colou?rs|headers"
    r"|words|imports|variables|cases",
    zh=r"字段|参数|选项|属性",
    ja=r"フィールド|カラム|引数|オプション",
    ko=r"필드|컬럼|인자|옵션|속성",
)
# A list of these names wishes, not components.
QUALITIES = Pattern(
    needs="er performance ity more",
    en=r"faster|cleaner|safer|easier|simpler|nicer|better|performance|(?:read|maintain|reli|us|scal|test)ability"
    r"|more \w+ble",
    zh=r"性能|可读性|可维护|稳定性",
    ja=r"パフォーマンス|可読性|保守性",
    ko=r"성능|가독성|유지보수",
)
LOST = Pattern(
    needs="idea sure know clue some where familiar never tell",
    en=r"(?:no idea|no clue|not sure|unsure|don't know|dunno|can't tell)(?: \w+)? (?:where|which|what|why|how)"
    r"|somewhere|somehow|wherever"
    r"|(?:unfamiliar|not familiar) with|(?:we've|we have|i've|i have) never (?:used|done|worked)",
    zh=r"不(?:知道|清楚|确定)[^,。]{0,8}(?:哪|原因|为什么|怎么)|某[个处]|[没沒]用过",
    ja=r"(?:どこ|原因|どの)[^、。]{0,12}(?:分か[らり]|わか[らり]|不明)|どこか|なんだか|なぜか",
    ko=r"(?:어디|원인|어느|왜)[^,.]{0,14}모르|어딘가|왠지",
)
OPEN_ENDED = Pattern(
    en=r"improve|(?:unused|dead|legacy|old) code|reduce (?:the|our)|optimi[sz]e|clean ?up|clean \w+ up|tidy|refactor"
    r"|moderni[sz]e|harden|polish|speed (?:\w+ )?up|simplify"
    r"|enhance|rework|revamp"
    r"|faster|better|nicer|more (?:secure|robust|reliable|maintainable|accessible)|slow|something|stuff|integrate"
    r"|support for"
    r"|^(?:update|fix) (?:the |our )?\w+(?: bugs?)?\W*$",
    zh=r"优化|優化|改[进善進]|重[构構]|整理|清理|提[升高]|完善|接入|集成|[太很]慢",
    ja=r"改善|最適化|リファクタ|整理|速く|高速化|遅い|いい感じ|良く|導入|見直",
    ko=r"개선|최적화|리팩[터토]|정리|빠르게|느[려리]|향상|도입|연동",
)
SYMPTOM = Pattern(
    en=r"broken|breaks|bugs?|buggy|crash\w*|fail\w*|hangs?|freezes?|errors?|exception|leak\w*|flaky|wrong|slow|throws"
    r"|times? out|regression"
    r"|(?:doesn't|don't|isn't|aren't|not|stopped|won't|can't|cannot|no longer) (?:work|load|sav|show|open|log|start"
    r"|render|updat)\w*|weird|twice",
    zh=r"报错|出错|崩溃|失败|有问题|不对|异常|bug|卡[住死顿]|打不开|不工作|坏了|白屏",
    ja=r"おかしい|エラー|バグ|落ち|動か[なず]|動きません|失敗|不具合|固ま|されない|されません|できない|できません",
    ko=r"오류|에러|버그|안 ?[돼되됩]|실패|이상[해하]|죽[어습]|멈[춰춥]|깨[져집]",
)
_MAKING = "add build cover create develop generate get handle implement introduce make ship wire write"
_CHANGING = """
adjust allow apply bump cache change clean configure convert correct debug decrease delete deprecate design disable
document downgrade drop edit enable ensure expose extend extract fix format harden hide hook improve increase inline
install integrate localise localize log lower merge migrate modernise modernize modify move optimise optimize overhaul
pass patch pin polish port prevent prune put raise rebuild redesign redo reduce refactor refresh regenerate remove
rename reorder reorganise reorganize replace resolve restructure return revamp revert rework rewrite rotate secure set
simplify sort speed split stop strip support swap switch tidy tighten translate turn tweak update upgrade use validate
"""
CHANGE_VERBS = frozenset(_CHANGING.split())
WORK_VERBS = CHANGE_VERBS | frozenset(_MAKING.split())
# English is read word by word, against WORK_VERBS.
ASKS_FOR_WORK = Pattern(
    # Any other word that is followed by an object is taken for a verb, unless it only looks at or runs things.
    en=r"^(?!(?:run|show|read|open|list|commit|push|pull|look|check|review|see|print|start|restart|deploy|thanks|for|in"
    r"|on|at|is|not|all|just|that's|it's|and|but|so|\w+ed|\w+ing)\b)"
    r"[a-z]+ (?:out |up |off |against )?(?:the|an?|our|§|¤)"
    r"|(?:we|i)(?: also| really)? (?:need|want|would like)(?! to (?:know|understand|ask|see))"
    r"|(?:we|i)'d like(?! to (?:know|understand))"
    r"|needs (?:to|an?|fixing|\w+ing)|should (?:be|say|return|use|show|not)|must",
    zh=r"修|改|加|删|刪|实现|實現|实作|写|寫|做|建|开发|优化|優化|重构|更新|升级|迁移|替换|换成|翻译|处理|接入|集成"
    r"|支持|清理|整理|补|去掉|提[升高]|完善|调整|设[置为]",
    ja=r"[てで](?:ください|下さい|ほしい|欲しい|くれ|もらえ|おいて|。|!|$)|お願い|たい|しろ|せよ|しよう"
    r"|(?:追加|修正|実装|変更|削除)[。:]?$",
    ko=r"[줘자라]\W*$|줘|주세요|줄래|주실|주시|바랍니다|부탁|싶[어습]|해야|(?:추가|수정|구현|변경|삭제)\W*$",
)
QUESTION = Pattern(
    en=r"^(?:(?:hey|hi|so|ok|okay|and|but|also|btw|hmm|quick question|question|please)\W+)*"
    r"(?:what|what's|whats|why|how|when(?= (?:is|do|does|did|was|should|will))|where|which|who|is|are|was|were|does|did"
    r"|has|should|shall"
    r"|do (?:we|you|i)|have (?:we|you)|can (?:i|we)|would it|will (?:it|this|that)"
    r"|(?:(?:can|could|would) you (?:please )?)?(?:explain|describe|tell me|show me|summari[sz]e|walk me|remind me"
    r"|compare|help me understand)"
    r"|i wonder|i'm (?:curious|wondering)|any|get me|give me (?:an? )?(?:overview|summary|rundown))",
    zh=r"[吗嗎呢]\W*$|为什么|為什麼|为啥|什[么麼]|怎[么麼]|如何|是不是|是否|哪[个里些]|解[释釋]|讲讲|讲一下|介绍一下"
    r"|区别",
    ja=r"なぜ(?!か)|どうして|どう(?:やって|いう|思)|とは|何[をでがの]|なんで|教えて|説明して|違い"
    r"|(?:です|ます|でしょう)か",
    ko=r"왜 |뭐|무엇|무슨|어떻게|어디[에서]|설명해|알려 ?[줘주]|차이|[인한는]가요|나요",
)
POLITE_REQUEST = Pattern(
    needs="you about we",
    en=r"how about|(?:can|could|would|will) you(?: please)? (?!please|explain|describe|tell|show|summar|walk|remind"
    r"|compare|help me und|see|think|say|recommend|give me|list)\w+"
    r"|(?:can|could|shall) we (?:keep|continue|resume|finish|carry|get|pick)",
    zh=r"[帮幫]我(?!解释|讲|看)|[请請](?![问問]|解释|讲)|把|能不能|麻烦",
    ja=r"(?<!教え)(?<!説明し)[てで](?:ください|下さい|ほしい|くれ|もらえ|いただけ|。|$)",
    ko=r"(?<!설명)(?<!알)[해쳐꿔어려] ?(?:줘|주세요|줄래|주실|주시)",
)
