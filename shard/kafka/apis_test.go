package kafka

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTheManualListsTheDispatchTable(t *testing.T) {
	limits := map[int]string{smallRequest: "64 KiB", mediumRequest: "1 MiB", largeRequest: "8 MiB", anyRequest: "`socket.request.max.bytes`"}
	var want strings.Builder
	want.WriteString("| API | Versions | Largest request |\n|---|---|---|\n")
	for key := range int16(len(apis)) {
		if a := apis.find(key); a != nil {
			fmt.Fprintf(&want, "| %s | %d to %d | %s |\n", kmsg.NameForKey(key), a.min, a.max, limits[a.maxBytes])
		}
	}
	manual, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(manual), want.String()+"\n") {
		t.Errorf("docs/compatibility.md must have this table:\n%s", &want)
	}
}
