package bucket

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"millrace/tiered/objstore"
	"millrace/tiered/objstore/objstoretest"
)

// greeting is the first thing that the server says.
type greeting struct {
	Options  objstore.Options
	Settings []string
}

// Serve is the other end of Start. It answers each line of in with the Traffic so far, and returns when in ends.
func Serve(mode Mode, in io.Reader, out io.Writer) error {
	log := &trafficLog{written: map[string]int64{}}
	behind := ""
	if mode == Sink {
		sink := httptest.NewServer(log.sink(gofakes3.New(s3mem.New()).Server()))
		defer sink.Close()
		behind = "http://bench:not-a-secret@" + sink.Listener.Addr().String()
	} else if mode != Keep {
		return fmt.Errorf("there is no mode %q: choose %s or %s", mode, Keep, Sink)
	}
	if err := os.Setenv(objstoretest.RealServer, behind); err != nil {
		return err
	}
	server, err := objstoretest.Start()
	if err != nil {
		return err
	}
	defer server.Close()
	server.Set(objstoretest.Conditions{Delay: Delay, Rate: Rate, Fault: log.note})

	answers := json.NewEncoder(out)
	err = answers.Encode(greeting{server.Options(), server.Settings()})
	for asked := json.NewDecoder(in); err == nil && asked.More(); {
		var q question
		if err = asked.Decode(&q); err == nil {
			err = answers.Encode(log.answer(q, server.Counts()))
		}
	}
	return err
}

type trafficLog struct {
	mu       sync.Mutex
	arrivals []time.Time      // of GETs, since the last question
	written  map[string]int64 // by path
}

func (l *trafficLog) note(r *http.Request) objstoretest.Fault {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Header.Get("Range") != "" {
		l.arrivals = append(l.arrivals, time.Now())
	}
	return objstoretest.None
}

func (l *trafficLog) answer(q question, counts objstore.Counts) Traffic {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := Traffic{Counts: counts, Arrivals: l.arrivals}
	l.arrivals = nil
	for path, bytes := range l.written {
		if strings.Contains(path, "/"+q.Folder+"/") {
			t.Sunk += bytes
		}
	}
	return t
}

// sink takes multipart uploads and keeps only their sizes. The fake would hash and copy them, at more CPU than the load takes.
func (l *trafficLog) sink(rest http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case r.Method == http.MethodPost && query.Has("uploads"):
			_, _ = io.WriteString(w, "<InitiateMultipartUploadResult><UploadId>sunk</UploadId></InitiateMultipartUploadResult>")
		case !query.Has("uploadId"):
			rest.ServeHTTP(w, r)
		case r.Method == http.MethodPut:
			bytes, _ := io.Copy(io.Discard, r.Body) // the sender notices a failure
			w.Header().Set("ETag", `"sunk"`)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.written[r.URL.Path] += bytes
		case r.Method == http.MethodPost:
			_, _ = io.WriteString(w, "<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
		default:
			w.WriteHeader(http.StatusNoContent)
		}
	}
}
