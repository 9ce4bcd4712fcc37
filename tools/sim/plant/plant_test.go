package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func TestEveryPatchStillApplies(t *testing.T) {
	all, err := loadBugs(os.DirFS("../../.."))
	if err != nil {
		t.Fatal(err)
	}
	for _, b := range all {
		if len(b.files) == 0 {
			t.Errorf("%s changes no file", b.name)
		}
	}
}

func TestAPatchMustMatchExactlyOnce(t *testing.T) {
	module := fstest.MapFS{"a.go": {Data: []byte("one\ntwo\ntwo\n")}}
	if b, err := apply(module, "A bug.\n@@ a.go\n-one\n+1\n+2\n"); err != nil || b.files["a.go"] != "1\n2\ntwo\ntwo\n" {
		t.Errorf("the patch gave %q, %v", b.files, err)
	}
	for _, line := range []string{"two", "three"} {
		if _, err := apply(module, "A bug.\n@@ a.go\n-"+line+"\n"); err == nil || !strings.Contains(err.Error(), "no longer applies") {
			t.Errorf("a patch of %q gave %v", line, err)
		}
	}
}
