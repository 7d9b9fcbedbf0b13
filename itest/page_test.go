package itest

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/group"
	"github.com/tierlog/tierlog/internal/httpapi"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/statuspage"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

var screenshotDir = flag.String("screenshots", "", "a directory for pictures of the status page, in light and dark")

// pageMarkup would leave an element behind if the page took it for HTML.
const pageMarkup = `<img id=injected src=x onerror="document.title='injected'"><script>document.title='injected'</script>&amp;`

// A browserTab is the status page in headless Chromium.
type browserTab struct {
	t   *testing.T
	ctx context.Context

	mu      sync.Mutex
	console []string
}

func openStatusPage(t *testing.T, address string) *browserTab {
	// Chromium's sandbox does not start as root. The browser resolves no name, and so stays on loopback.
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testbed.Program(t, "chromium")), chromedp.NoSandbox, chromedp.DisableGPU,
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.StartTimeout(testbed.Patience))...)
	t.Cleanup(closeBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)

	tab := &browserTab{t: t, ctx: ctx}
	messages := chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			tab.mu.Lock()
			tab.console = append(tab.console, m.String())
			tab.mu.Unlock()
		}
	}()
	mustSucceed(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 720), chromedp.Navigate("http://"+address+"/")))
	return tab
}

// expect waits until a JavaScript expression has the wanted value, an array's joined by "|".
func (tab *browserTab) expect(expression, want string) {
	tab.t.Helper()
	testbed.Eventually(tab.t, func() error {
		got, err := chromedp.Run(tab.ctx, chromedp.Evaluate[string](fmt.Sprintf(
			`{ const all = (q) => [...document.querySelectorAll(q)]; [%s].flat().join("|") }`, expression)))
		if err == nil && got != want {
			err = fmt.Errorf("%s is\n%.500q, want\n%.500q", expression, got, want)
		}
		return err
	})
}

func (tab *browserTab) expectText(selector string, want ...string) {
	tab.t.Helper()
	tab.expect(fmt.Sprintf("all(%q).map((e) => e.textContent)", selector), strings.Join(want, "|"))
}

func (tab *browserTab) click(selector string) {
	tab.t.Helper()
	mustSucceed(tab.t, chromedp.Do(tab.ctx, chromedp.Click(chromedp.CSS(selector))))
}

// fill replaces the value of a field, as typing or choosing would.
func (tab *browserTab) fill(id, value string) {
	tab.t.Helper()
	quoted, err := json.Marshal(value)
	mustSucceed(tab.t, err)
	tab.expect(fmt.Sprintf(`["input", "change"].map((type) =>
		Object.assign(document.getElementById(%q), {value: %s}).dispatchEvent(new Event(type)))`, id, quoted), "true|true")
}

// expectQuietConsole fails on an exception, a failed request or a breach of the security policy.
func (tab *browserTab) expectQuietConsole() {
	tab.t.Helper()
	tab.mu.Lock()
	defer tab.mu.Unlock()
	if len(tab.console) > 0 {
		tab.t.Errorf("the console has:\n%s", strings.Join(tab.console, "\n"))
	}
}

// photograph checks that the page follows each color scheme, and saves it if asked to.
func (tab *browserTab) photograph(name string) {
	tab.t.Helper()
	for scheme, isDark := range map[string]string{"light": "false", "dark": "true"} {
		_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		mustSucceed(tab.t, err)
		tab.expect(`getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`, isDark)
		if *screenshotDir != "" {
			picture, err := chromedp.Run(tab.ctx, chromedp.FullScreenshot(100))
			mustSucceed(tab.t, err)
			mustSucceed(tab.t, os.WriteFile(filepath.Join(*screenshotDir, name+"-"+scheme+".png"), picture, 0o644))
		}
	}
}

func TestStatusPage(t *testing.T) {
	t.Parallel()
	testbed.Program(t, "chromium")
	// Nothing reaches the bucket but by a roll or a flush, so the test decides what each tier holds.
	node := testbed.StartNode(t, "{remote: {max_lag: 1h}, retention: {check_interval: 200ms}}")
	tab := openStatusPage(t, node.HTTP)
	tab.expectText("#health", "Healthy")
	tab.expect(`all("#cluster")[0].hidden`, "true")
	tab.expect(`all("#shown")[0].textContent.startsWith("There are no topics")`, "true")

	b := dialBroker(t, node.Kafka)
	b.createTopic("orders", 1, "segment.ms=200", "local.retention.ms=0")
	b.append("orders", "evicted", 60)
	b.awaitEviction("orders")
	testbed.Run(t, testbed.Command(t, "topic", "alter", "orders", "segment.ms=1h", "--addr", node.HTTP))
	b.append("orders", "shipped", 30)
	testbed.Run(t, testbed.Command(t, "group", "seek", pageMarkup, "orders", "--to", "25", "--addr", node.HTTP))
	node.Flush()
	b.append("orders", "local", 5)
	b.produce([]*kgo.Record{
		{Topic: "orders", Key: []byte(pageMarkup), Value: []byte(pageMarkup), Headers: []kgo.RecordHeader{{Key: pageMarkup, Value: []byte(pageMarkup)}}},
		{Topic: "orders", Key: []byte("binary"), Value: []byte{0xff, 0x00}},
		{Topic: "orders", Key: []byte("tombstone")},
		{Topic: "orders", Key: []byte{}, Value: []byte("a\r\n  b")},
		{Topic: "orders", Value: []byte(strings.Repeat("x", 1000))},
	})

	testPageTiers(tab)
	testPageRecords(tab)
	tab.expect(`document.title, all("#injected").length`, "tierlog|0")
	testPageWithThousandsOfPartitions(tab, b)
	tab.expectQuietConsole()

	tab.expect(`(() => { try { document.body.innerHTML = "<b>"; } catch (e) { return e.name; } })()`, "TypeError")
	node.Kill()
	tab.expectText("#health", "Not serving")
}

func testPageTiers(tab *browserTab) {
	tab.fill("filter", "ORDERS")
	tab.expect(`all(".bar div").map((e) => e.title)`, "Bucket only: 0 to 59|Both: 60 to 89|Local only: 90 to 99")
	tab.expect(`all(".bar div").map((e) => Math.round(100 * e.offsetWidth / e.parentNode.offsetWidth))`, "60|30|10")
	tab.expect(`all(".track .pin").flatMap((e) => [e.style.left, e.title])`, "25%|"+pageMarkup+": at 25, 75 behind")
	tab.expectText("#partitions td:last-child > *", "75", pageMarkup)
	tab.expect(`/^[1-9].* not in the bucket$/.test(all("#upload p")[0].textContent)`, "true")
	// The chart has left its base line, since records were appended while the page watched.
	tab.expect(`[...all("#appends polyline")[0].points].some((point) => point.y < 28)`, "true")
	tab.photograph("tiers")
}

func testPageRecords(tab *browserTab) {
	cells := func(offset int) string {
		return fmt.Sprintf("#records tr:nth-child(%d) :is(.text, .tag)", offset-74)
	}
	tab.click("#partitions button")
	tab.expectText("#listed", "25 records from offset 75")
	tab.expectText(cells(95), pageMarkup, pageMarkup, pageMarkup, pageMarkup)
	tab.expectText(cells(96), "binary", "base64", "/wA=")
	tab.expectText(cells(97), "tombstone", "null")
	tab.expectText(cells(98), "empty", "a\r\n  b")
	tab.expectText(cells(99), "null", strings.Repeat("x", 400))
	tab.click("#records tr:last-child button")
	tab.expectText(cells(99), "null", strings.Repeat("x", 1000))
	tab.photograph("records")

	for _, step := range []struct {
		button string
		from   int
	}{{"#older", 50}, {"#oldest", 0}, {"#newer", 25}, {"#newest", 75}} {
		tab.click(step.button)
		tab.expectText("#listed", fmt.Sprint("25 records from offset ", step.from))
	}
	for key, offset := range map[string]string{"evicted-7": "7", pageMarkup: "95"} {
		tab.fill("key", key)
		tab.click("#search button")
		tab.expectText("#records td:first-child", offset)
	}
	tab.click("#close")
}

func testPageWithThousandsOfPartitions(tab *browserTab, b *broker) {
	b.createTopic("wide", 3000)
	tab.fill("filter", "wide")
	tab.expectText("#shown", "1–50 of 3,000 partitions")
	tab.click("#next")
	tab.expect(`all("#partitions tbody tr").length, all("#partitions button")[0].textContent`, "50|wide/50")
	tab.fill("filter", "wide/2999")
	tab.expectText("#partitions button", "wide/2999")
}

func TestStatusPageOfACluster(t *testing.T) {
	t.Parallel()
	testbed.Program(t, "chromium")
	// A session that ran out in a stall would move the controller and the leaders.
	c := clustertest.Start(t, 3, func(o *cluster.Options) { o.Session = 10 * time.Second })
	_, err := c.Node(0).Engine().CreateTopic("orders", settings.Overrides{"partitions": "3"}, false)
	mustSucceed(t, err)
	c.AwaitInSync()
	serveClusterPage(t, c, 0)
	serveClusterPage(t, c, 2)
	tab := openStatusPage(t, serveClusterPage(t, c, 1))

	const replicas = `all("#partitions td:first-child small:last-child")`
	tab.expectText("#health", "Healthy")
	tab.expectText("#members td:first-child", "0 · controller", "1 · this node", "2")
	tab.expectText("#members td:nth-child(5)", "1", "1", "1")
	tab.expect(replicas+`.map((e) => e.textContent).sort()`, "leader 0 · 3 of 3 in sync|leader 1 · 3 of 3 in sync|leader 2 · 3 of 3 in sync")

	c.Kill(0)
	tab.expectText("#problem", "Under-replicated: 3 partitions.")
	tab.expectText("#members td:first-child", "1 · this node · controller", "2")
	tab.expect(replicas+`.map((e) => e.className + e.textContent.split("·")[1])`, "bad 2 of 3 in sync|bad 2 of 3 in sync|bad 2 of 3 in sync")
	tab.photograph("cluster")
	tab.expectQuietConsole()
}

// serveClusterPage puts the HTTP API in front of a node, and returns its address.
func serveClusterPage(t *testing.T, c *clustertest.Cluster, id int32) string {
	everyone, err := auth.New()
	mustSucceed(t, err)
	node, server := c.Node(id), httpapi.New(httpapi.Options{Auth: everyone, Page: statuspage.Handler(), Version: "v1"})
	groups := group.NewCoordinator(node.Engine(), slog.New(slog.DiscardHandler))
	server.Ready(node.Engine(), groups, node)
	peers, web := &http.Server{Handler: server.Peers()}, httptest.NewServer(server)
	go func() { _ = peers.Serve(node.Tunnels()) }() // until it is closed
	t.Cleanup(func() {
		server.Stop()
		web.Close()
		_ = peers.Close()
		groups.Close()
	})
	return web.Listener.Addr().String()
}
