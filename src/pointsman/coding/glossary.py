"""Code and task folders are mostly in English, so Chinese, Japanese and Korean terms are also read as these words."""

from functools import cache

# Each entry is the English, with its usual word first, a colon, and the terms that stand for it.
_ENTRIES = """
account: 账户 账号 帳號 アカウント 계정; address: 地址 住所 주소; admin: 管理员 管理者 관리자
api: 接口; auth: 认证 鉴权 認證 認証 인증; avatar: 头像 アバター 아바타; backup: 备份 バックアップ 백업
build: 构建 ビルド 빌드; button: 按钮 按鈕 ボタン 버튼; cache: 缓存 快取 キャッシュ 캐시
cart: 购物车 購物車 カート 장바구니; category: 分类 カテゴリ 카테고리; chart: 图表 グラフ チャート 차트
chat: 聊天 チャット 채팅; checkout: 结账 结算 チェックアウト; client: 客户端 クライアント 클라이언트
command cli: 命令 コマンド 명령; comment: 评论 コメント 댓글; component: 组件 元件 コンポーネント 컴포넌트
settings config: 配置 设置 設定 설정; connection: 连接 連線 接続 연결; coupon: 优惠券 クーポン 쿠폰
create: 创建 作成 생성; customer: 客户 顧客 고객; dashboard: 仪表盘 ダッシュボード 대시보드
database db: 数据库 資料庫 データベース 데이터베이스; date: 日期 日付 날짜; delete: 删除 刪除 削除 삭제
deploy: 部署 デプロイ 배포; dialog modal: 对话框 弹窗 ダイアログ モーダル 모달; discount: 折扣 割引 할인
download: 下载 下載 ダウンロード 다운로드; email mail: 邮件 邮箱 郵件 メール 이메일 메일
encoding: 编码 エンコード 인코딩; encrypt: 加密 暗号化 암호화; error: 错误 錯誤 エラー 오류 에러
event: 事件 イベント 이벤트; exception: 异常 例外 예외; expire: 过期 期限切れ 有効期限 만료
export: 导出 匯出 エクスポート 내보내기; filter: 过滤 筛选 フィルタ 필터; footer: 页脚 フッター 푸터
form: 表单 表單 フォーム; format: 格式 フォーマット 포맷; header: 页眉 请求头 ヘッダ 헤더
image: 图片 图像 圖片 画像 이미지; import: 导入 匯入 インポート 가져오기; index: 索引 インデックス 인덱스
inventory stock: 库存 庫存 在庫 재고; invoice: 发票 發票 請求書 청구서 인보이스; layout: 布局 レイアウト 레이아웃
list: 列表 一覧 リスト 목록; translation locale: 翻译 翻譯 国际化 多语言 翻訳 多言語 번역 다국어
log: 日志 日誌 ログ 로그 로깅; login: 登录 登入 ログイン 로그인; logout: 登出 注销 退出登录 ログアウト 로그아웃
menu: 菜单 選單 メニュー 메뉴; message: 消息 訊息 メッセージ 메시지; middleware: 中间件 ミドルウェア 미들웨어
migration: 迁移 マイグレーション 마이그레이션; model: 模型 モデル 모델; navigation nav: 导航 ナビ 내비게이션
notification notify: 通知 알림; order: 订单 訂單 注文 주문; page: 页面 頁面 ページ 페이지
pagination: 分页 ページネーション ページング 페이지네이션 페이징; parse: 解析 パース パーサ 파싱 파서
password: 密码 密碼 パスワード 비밀번호; payment pay: 支付 付款 決済 支払 결제; permission: 权限 權限 権限 권한
plugin: 插件 プラグイン 플러그인; price: 价格 價格 価格 가격; product: 商品 产品 상품
profile: 个人资料 プロフィール 프로필; proxy: 代理 プロキシ 프록시; query: 查询 查詢 クエリ 쿼리
queue: 队列 キュー 대기열; rate limit: 限流 レート制限; redirect: 重定向 跳转 リダイレクト 리다이렉트
refresh: 刷新 リフレッシュ 갱신; refund: 退款 返金 환불; register signup: 注册 註冊 登録 회원가입
render: 渲染 レンダリング 描画 렌더링; report: 报表 报告 レポート 보고서; request: 请求 リクエスト 요청
reset: 重置 リセット 再設定 재설정; response: 响应 レスポンス 응답; retry: 重试 重試 リトライ 再試行 재시도
role: 角色 ロール 역할; route: 路由 ルーティング ルーター 라우팅 라우터; save: 保存 儲存 저장
schedule: 调度 定时 スケジュール 스케줄; search: 搜索 搜尋 検索 검색; serialize: 序列化 シリアライズ 직렬화
server: 服务器 伺服器 サーバ 서버; session: 会话 セッション 세션; shipping: 配送 运费 送料 배송
sidebar: 侧边栏 サイドバー 사이드바; sort: 排序 ソート 並び替え 정렬; storage: 存储 ストレージ 스토리지
style: 样式 スタイル 스타일; subscription: 订阅 サブスクリプション 구독; sync: 同步 同期 동기화
table: 表格 テーブル 테이블; tax: 税 세금; template: 模板 テンプレート 템플릿
test: 测试 測試 テスト 테스트; theme: 主题 テーマ 테마; thread: 线程 スレッド 스레드
timeout: 超时 逾時 タイムアウト 타임아웃; timezone: 时区 タイムゾーン 시간대; token: 令牌 トークン 토큰
transaction: 事务 トランザクション 트랜잭션; upload: 上传 上傳 アップロード 업로드
user: 用户 使用者 ユーザー ユーザ 사용자; validate: 校验 验证 驗證 検証 バリデーション 검증 유효성
billing: 账单 计费 課金 청구; billing request: 請求; endpoint: 端点 エンドポイント 엔드포인트
photo: 照片 写真 사진; review: 评价 レビュー 리뷰; wishlist: 心愿单 ウィッシュリスト 위시리스트
"""


def translate(text: str) -> tuple[list[str], str]:
    """The English for each term that `text` holds, and the text without those terms."""
    if text.isascii():
        return [], text
    found = []
    for term, english in _longest_first():
        if term in text:
            found.append(english)
            text = text.replace(term, " ")
    return found, text


@cache
def _longest_first() -> list[tuple[str, str]]:
    """In this order, ログイン (login) is not also read as ログ (log)."""
    entries = (entry.split(":") for line in _ENTRIES.strip().splitlines() for entry in line.split(";"))
    pairs = ((term, english.strip()) for english, spellings in entries for term in spellings.split())
    return sorted(pairs, key=lambda pair: -len(pair[0]))
