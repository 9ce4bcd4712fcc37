package objstore_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"millrace/tiered/objstore"
	"millrace/tiered/objstore/objstoretest"
)

func TestMain(m *testing.M) {
	// The SDK must find nothing of this machine's, and ask no other.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	if err := errors.Join(os.Setenv("AWS_EC2_METADATA_DISABLED", "true"), os.Setenv("AWS_CONFIG_FILE", os.DevNull),
		os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func refused(t *testing.T, err error, words string) {
	t.Helper()
	if !errors.Is(err, objstore.ErrRefused) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want a refusal with %q", err, words)
	}
}

func hurried(t *testing.T, o objstore.Options) objstore.Store {
	s := open(t, o)
	objstore.Hurry(s, 15*time.Second)
	return s
}

// firstTry gives a fault to the first request with each method and address.
func firstTry(fault objstoretest.Fault) objstoretest.Conditions {
	seen := map[string]bool{}
	return objstoretest.Conditions{Fault: func(r *http.Request) objstoretest.Fault {
		request := r.Method + r.URL.String()
		if seen[request] {
			return objstoretest.None
		}
		seen[request] = true
		return fault
	}}
}

// scripted returns options for a server that gives every request the same answer.
func scripted(t *testing.T, status int, body string) objstore.Options {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return objstore.Options{URL: "s3://bucket", Endpoint: server.URL, PathStyle: true, AccessKey: "a", SecretKey: "s"}
}

func errorBody(code string) string { return "<Error><Code>" + code + "</Code></Error>" }

func TestEveryRequestSurvivesAFault(t *testing.T) {
	for name, fault := range map[string]objstoretest.Fault{
		"throttled": objstoretest.Throttle, "dropped": objstoretest.Drop, "cut": objstoretest.Cut,
		"lost reply": objstoretest.LoseReply, "corrupted": objstoretest.Corrupt,
	} {
		t.Run(name, func(t *testing.T) {
			server := objstoretest.New(t)
			s, large := hurried(t, server.Options()), noise(part+100)
			server.Set(firstTry(fault))
			must(t, s.Put("small", large[:100]))
			must(t, upload(s, "large", large))
			must(t, s.Copy("small", "copy"))
			must(t, s.Delete("small"))
			holds(t, s, "large", large)
			holds(t, s, "copy", large[:100])
			lists(t, s.List, "small")
			if s.Counts().Errors == 0 {
				t.Error("no fault was noticed")
			}
		})
	}
}

func TestCRC32CRefusesACorruptedUpload(t *testing.T) {
	server := objstoretest.New(t)
	o := server.Options()
	o.Checksum = "crc32c"
	s, large := hurried(t, o), noise(part+100)
	if objstoretest.Real() { // the fake takes the header, but does not check it
		server.Set(firstTry(objstoretest.Corrupt))
	}
	must(t, s.Put("small", large[:100]))
	must(t, upload(s, "large", large))
	holds(t, s, "small", large[:100])
	holds(t, s, "large", large)
}

func TestACutDownloadResumes(t *testing.T) {
	server, data := objstoretest.New(t), noise(1<<20)
	must(t, server.Direct.Put("k", data))
	s, cuts := hurried(t, server.Options()), 0
	server.Set(objstoretest.Conditions{Fault: func(r *http.Request) objstoretest.Fault {
		if r.Header.Get("Range") == "" || cuts == 10 {
			return objstoretest.None
		}
		cuts++
		return objstoretest.Cut
	}})
	holds(t, s, "k", data)
	if c := s.Counts(); c.Gets != 11 || c.BytesIn != int64(len(data)) {
		t.Errorf("counted %+v, want 11 requests and each byte once", c)
	}
}

func TestThrottlingCostsBoundedRequestsAndLeavesNoMark(t *testing.T) {
	server := objstoretest.New(t)
	s := hurried(t, server.Options())
	server.Set(objstoretest.Conditions{Fault: objstoretest.Always(objstoretest.Throttle)})
	const calls = 25 // enough to use up the SDK's own budget of retries
	for range calls {
		if err := s.Check(); err == nil || errors.Is(err, objstore.ErrRefused) {
			t.Fatalf("got %v, want an error that may pass", err)
		}
	}
	if ours, theirs := s.Counts(), server.Counts(); ours.Puts != 6*calls || theirs.Puts != ours.Puts || ours.Errors != ours.Puts {
		t.Errorf("the store counted %+v and the server %+v, want 6 tries a call", ours, theirs)
	}
	server.Set(firstTry(objstoretest.Throttle))
	must(t, s.Check())
}

func TestAStalledRequestTimesOutButASlowOneDoesNot(t *testing.T) {
	server, data := objstoretest.New(t), noise(8<<20)
	must(t, server.Direct.Put("k", data))
	s := open(t, server.Options())
	objstore.Hurry(s, 500*time.Millisecond)
	server.Set(objstoretest.Conditions{Rate: 10 << 20})
	if must(t, s.ReadAt("k", data, 0)); s.Counts().Gets != 1 {
		t.Errorf("a steady download took %d requests", s.Counts().Gets)
	}
	objstore.Hurry(s, 20*time.Millisecond)
	server.Set(objstoretest.Conditions{Fault: objstoretest.Always(objstoretest.Stall)})
	if err := s.ReadAt("k", data, 0); err == nil || !strings.Contains(err.Error(), "did not answer in time") {
		t.Errorf("got %v", err)
	}
}

func TestCloseEndsARunningCall(t *testing.T) {
	server := objstoretest.New(t)
	s := open(t, server.Options())
	server.Set(objstoretest.Conditions{Fault: func(*http.Request) objstoretest.Fault {
		s.Close()
		return objstoretest.Stall
	}})
	fails(t, s.Put("k", []byte{1}), objstore.ErrClosed)
}

func TestUploadsShareTheLeastMemory(t *testing.T) {
	server, data := objstoretest.New(t), noise(part+1)
	o := server.Options()
	o.Memory = 1
	s, errs := open(t, o), make([]error, 5)
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() { errs[i] = upload(s, fmt.Sprint(i), data) })
	}
	running.Wait()
	must(t, errors.Join(errs...))
	for i := range errs {
		holds(t, s, fmt.Sprint(i), data)
	}

	idle := []objstore.Upload{s.Create("a"), s.Create("b")}
	for _, u := range idle {
		_, err := u.Write([]byte{1})
		must(t, err)
	}
	objstore.Hurry(s, 10*time.Millisecond)
	if err := upload(s, "c", []byte{1}); err == nil || !strings.Contains(err.Error(), "upload memory") {
		t.Fatalf("with every buffer held: %v", err)
	}
	objstore.Hurry(s, 15*time.Second)
	idle[0].Abort()
	must(t, upload(s, "c", []byte{1}))
}

func TestAFailedPartLeavesNothing(t *testing.T) {
	server := objstoretest.New(t)
	server.Set(objstoretest.Conditions{Fault: func(r *http.Request) objstoretest.Fault {
		if r.URL.Query().Get("partNumber") == "2" {
			return objstoretest.Throttle
		}
		return objstoretest.None
	}})
	if upload(hurried(t, server.Options()), "k", noise(part+1)) == nil {
		t.Error("the upload succeeded without its second part")
	}
	lists(t, server.Direct.List, "")
	lists(t, server.Direct.Unfinished, "")
}

func TestRequestsSuitEveryVendorOverTLS(t *testing.T) {
	server := objstoretest.New(t)
	front := httptest.NewUnstartedServer(server.Proxy)
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	t.Cleanup(front.Close)
	o := server.Options()
	o.Endpoint = front.URL
	refused(t, open(t, o).Check(), "tiered.s3.ca.file")

	o.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(o.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	var parts []int64
	server.Set(objstoretest.Conditions{Fault: func(r *http.Request) objstoretest.Fault {
		for _, unwelcome := range []string{"-checksum", "aws-chunked", "accept-encoding", "100-continue", "-trailer"} {
			if strings.Contains(strings.ToLower(fmt.Sprint(r.Header)), unwelcome) {
				t.Errorf("%s %s has %s: %v", r.Method, r.URL, unwelcome, r.Header)
			}
		}
		if r.URL.Query().Has("partNumber") {
			parts = append(parts, r.ContentLength)
		}
		return objstoretest.None
	}})
	s := open(t, o)
	must(t, s.Check())
	must(t, upload(s, "k", noise(2*part+7)))
	server.Set(objstoretest.Conditions{})
	if slices.Sort(parts); !slices.Equal(parts, []int64{7, part, part}) {
		t.Errorf("parts of %v bytes", parts)
	}
}

func TestSettingsReachTheStore(t *testing.T) {
	server := objstoretest.New(t)
	o := server.Options()
	o.Endpoint = strings.Replace(o.Endpoint, "127.0.0.1", "localhost", 1)
	o.SSE, o.KMSKey, o.StorageClass = "aws:kms", "key", "STANDARD_IA"
	got := map[string]bool{}
	server.Set(objstoretest.Conditions{Fault: func(r *http.Request) objstoretest.Fault {
		h := r.Header.Get
		got[strings.Join([]string{"http://" + r.Host + r.URL.Path, h("X-Amz-Server-Side-Encryption"),
			h("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"), h("X-Amz-Storage-Class")}, " ")] = true
		return objstoretest.Throttle
	}})
	s := hurried(t, o)
	_, _, _ = s.Put("put", nil), s.Copy("put", "copy"), upload(s, "parts", noise(part+1)) // all throttled
	server.Set(objstoretest.Conditions{})
	for _, key := range []string{"put", "copy", "parts"} {
		if want := o.Endpoint + "/" + strings.TrimPrefix(o.URL, "s3://") + "/" + key + " aws:kms key STANDARD_IA"; !got[want] {
			t.Errorf("no request %q among %v", want, got)
		}
	}
}

func TestCheckNamesTheSettingAtFault(t *testing.T) {
	server := objstoretest.New(t)
	check := func(change func(*objstore.Options)) error {
		o := server.Options()
		change(&o)
		return open(t, o).Check()
	}
	refused(t, check(func(o *objstore.Options) { o.URL = "s3://no-such-bucket" }), "no such bucket")
	refused(t, check(func(o *objstore.Options) { o.AccessKey, o.SecretKey = "", "" }), "no credentials")
	refused(t, check(func(o *objstore.Options) { o.Endpoint = strings.Replace(o.Endpoint, "http", "https", 1) }), "does not speak TLS")
	if objstoretest.Real() {
		refused(t, check(func(o *objstore.Options) { o.SecretKey = "mistyped" }), "tiered.s3.secret.key")
	}
	refused(t, open(t, scripted(t, 403, errorBody("SignatureDoesNotMatch"))).Check(), "tiered.s3.secret.key")
	refused(t, open(t, scripted(t, 403, errorBody("AccessDenied"))).Check(), "access is denied")
	refused(t, open(t, scripted(t, 301, errorBody("PermanentRedirect"))).Check(), "region eu-north-1")
}

func TestOddAnswersAreNotTakenAtTheirWord(t *testing.T) {
	bare404 := open(t, scripted(t, 404, ""))
	must(t, bare404.Delete("k"))
	refused(t, bare404.ReadAt("k", []byte{0}, 0), "tiered.s3.endpoint")
	refused(t, open(t, scripted(t, 200, "the whole object")).ReadAt("k", []byte{0}, 4), "range")
	if hurried(t, scripted(t, 200, errorBody("InternalError"))).Copy("a", "b") == nil {
		t.Error("an error under status 200 passed for success")
	}
	if _, err := open(t, scripted(t, 200, "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>")).List(""); err == nil {
		t.Error("part of a listing passed for the whole")
	}
}
