package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"gantry/lease"
	"gantry/lease/group"
	"gantry/proxy/admin/api"
	"gantry/storage"
	"gantry/storage/catalog"
)

const (
	maxRequestBody = 16 << 20
	// requestTimeout is long enough to apply a manifest of a thousand topics.
	requestTimeout = 10 * time.Minute
	// fanOut is how many groups, topics or queues one request asks about at a time.
	fanOut = 16
)

// request is one call of the API.
type request struct {
	*http.Request
	// name is the topic or group in the path.
	name string
	body []byte
}

type endpoint func(context.Context, request) (any, error)

func (s *Server) endpoints() map[string]endpoint {
	return map[string]endpoint{
		"GET topics":                     read(s.listTopics),
		"POST topics":                    write(s.createTopic),
		"GET topics/{name}":              read(s.describeTopic),
		"PATCH topics/{name}":            write(s.updateTopic),
		"DELETE topics/{name}":           read(s.deleteTopic),
		"GET topics/{name}/repin":        read(s.planRepin),
		"POST topics/{name}/repin":       write(s.repin),
		"GET groups":                     read(s.listGroups),
		"POST groups":                    write(s.createGroup),
		"GET groups/{name}":              read(s.describeGroup),
		"PATCH groups/{name}":            write(s.updateGroup),
		"DELETE groups/{name}":           read(s.deleteGroup),
		"POST groups/{name}/reset":       write(s.reset),
		"GET groups/{name}/blocked":      read(s.listBlocked),
		"POST groups/{name}/skip":        write(s.skip),
		"POST groups/{name}/evict":       write(s.evict),
		"GET groups/{name}/dead-letters": read(s.listDeadLetters),
		"POST groups/{name}/redrive":     write(s.redrive),
		"GET message":                    read(s.findMessage),
		"GET fleet":                      read(s.describeFleet),
		"GET doctor":                     read(s.doctor),
		"GET manifest":                   read(s.export),
		"POST manifest":                  write(s.apply),
	}
}

// read adapts a handler whose request has no body.
func read[Out any](handle func(context.Context, request) (Out, error)) endpoint {
	return func(ctx context.Context, r request) (any, error) { return handle(ctx, r) }
}

// write adapts a handler whose request has a JSON body.
func write[In, Out any](handle func(context.Context, request, In) (Out, error)) endpoint {
	return func(ctx context.Context, r request) (any, error) {
		var in In
		decoder := json.NewDecoder(bytes.NewReader(r.body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil {
			return nil, api.Errorf(http.StatusBadRequest, "the request's JSON: %.300s", err)
		}
		return handle(ctx, r, in)
	}
}

// route mounts an endpoint. Every method but GET needs the full token and is logged.
func (s *Server) route(mux *http.ServeMux, pattern string, handle endpoint) {
	method, path, _ := strings.Cut(pattern, " ")
	changes := method != http.MethodGet
	mux.Handle(method+" "+api.Prefix+path, s.guarded(changes, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBody))
		if err != nil {
			writeError(w, api.Errorf(http.StatusRequestEntityTooLarge, "the request was cut short, or is over %d MiB", maxRequestBody>>20))
			return
		}
		ctx := r.Context()
		if changes { // an operator's Ctrl-C must not leave a change half made
			ctx = context.WithoutCancel(ctx)
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		answer, err := handle(ctx, request{Request: r, name: r.PathValue("name"), body: body})
		if err = withHint(err, r.PathValue("name")); changes {
			s.logChange(r, body, answer, err)
		}
		if err != nil {
			writeError(w, err)
			return
		}
		writeJSON(w, http.StatusOK, answer)
	})))
}

func (s *Server) logChange(r *http.Request, body []byte, answer any, err error) {
	log := s.Logger.With("call", r.Method+" "+r.URL.RequestURI(), "from", r.RemoteAddr)
	switch changes, many := answer.([]api.Change); {
	case err != nil:
		log.Warn("admin change failed", "request", fmt.Sprintf("%.500s", bytes.TrimSpace(body)), "error", err)
	case many:
		for _, change := range changes {
			if change.Action != unchanged {
				log.Info("admin change", "result", change.String())
			}
		}
	default:
		log.Info("admin change", "request", fmt.Sprintf("%.500s", bytes.TrimSpace(body)), "result", fmt.Sprintf("%.500s", fmt.Sprint(answer)))
	}
}

func withHint(err error, name string) error {
	switch {
	case errors.Is(err, group.ErrNotFound) && group.CheckName(name) == nil:
		return fmt.Errorf("%w (create it with: gantry group create %s)", err, shellWord(name))
	case errors.Is(err, storage.ErrDenied):
		return fmt.Errorf("%w (these are Gantry's own credentials: see gantry doctor)", err)
	}
	return err
}

var statuses = []struct {
	status int
	causes []error
}{
	{http.StatusBadRequest, []error{group.ErrInvalid}},
	{http.StatusNotFound, []error{group.ErrNotFound, lease.ErrNotFound, storage.ErrNoTopic, storage.ErrNoGroup}},
	{http.StatusConflict, []error{group.ErrExists, lease.ErrLegacyGroup, catalog.ErrConflict}},
	{http.StatusForbidden, []error{storage.ErrDenied}},
	{http.StatusServiceUnavailable, []error{storage.ErrUnavailable, storage.ErrBusy, catalog.ErrUnavailable, lease.ErrUnavailable, context.DeadlineExceeded}},
}

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Status
	}
	for _, kind := range statuses {
		for _, cause := range kind.causes {
			if errors.Is(err, cause) {
				return kind.status
			}
		}
	}
	return http.StatusInternalServerError
}

func writeError(w http.ResponseWriter, err error) {
	status := statusOf(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeJSON(w, status, api.Error{Message: err.Error()})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the caller has gone
}

// limit returns the request's bound on a list.
func (r request) limit() (int, error) {
	text := cmp.Or(r.URL.Query().Get("limit"), "50")
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 || limit > api.MaxListed {
		return 0, api.Errorf(http.StatusBadRequest, "limit %.20q: want 1 to %d", text, api.MaxListed)
	}
	return limit, nil
}

// mapAll converts the items, fanOut at a time. The result is never nil, so that its JSON is a list.
func mapAll[In, Out any](items []In, convert func(In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	var work errgroup.Group
	work.SetLimit(fanOut)
	for i, item := range items {
		work.Go(func() (err error) {
			results[i], err = convert(item)
			return err
		})
	}
	return results, work.Wait()
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}
