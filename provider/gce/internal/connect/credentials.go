package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"golang.org/x/time/rate"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

const (
	// A token-url is asked no more often than upstream asks it.
	exchangeInterval = 20 * time.Second
	exchangeBurst    = 3

	exchangeTimeout = 30 * time.Second
	maxTokenReply   = 1 << 20
)

func tokenSource(ctx context.Context, file *config.File, transport http.RoundTripper) (oauth2.TokenSource, error) {
	if file.TokenURL == config.DefaultCredentials {
		tokens, err := google.DefaultTokenSource(ctx, compute.CloudPlatformScope)
		if err != nil {
			return nil, fmt.Errorf("find Application Default Credentials: %w", err)
		}
		return tokens, nil
	}
	if os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") != "" {
		klog.Warning("GOOGLE_APPLICATION_CREDENTIALS is ignored: to use it, set token-url = nil in gce.conf")
	}
	ofVM := google.ComputeTokenSource("")
	if file.TokenURL == "" {
		return ofVM, nil
	}

	client := &http.Client{Transport: &oauth2.Transport{Source: ofVM, Base: transport}, Timeout: exchangeTimeout}
	limiter := rate.NewLimiter(rate.Every(exchangeInterval), exchangeBurst)
	return oauth2.ReuseTokenSource(nil, tokenFunc(func() (*oauth2.Token, error) {
		if err := limiter.Wait(ctx); err != nil {
			return nil, fmt.Errorf("wait to ask for a token: %w", err)
		}
		token, err := exchange(ctx, client, file.TokenURL, file.TokenBody)
		if err != nil {
			return nil, file.KeyError("token-url", err)
		}
		return token, nil
	})), nil
}

type tokenFunc func() (*oauth2.Token, error)

func (f tokenFunc) Token() (*oauth2.Token, error) { return f() }

// exchange trades the client's own credentials for a token from url.
func exchange(ctx context.Context, client *http.Client, url, body string) (*oauth2.Token, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("build the request: %w", err)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("ask for a token: %w", err)
	}
	defer response.Body.Close()
	if err := googleapi.CheckResponse(response); err != nil {
		// Flattened, or this server's 404 would pass for Compute's "no such resource".
		return nil, fmt.Errorf("ask for a token: %v", err) //nolint:errorlint // See above.
	}
	var reply struct {
		AccessToken string    `json:"accessToken"`
		ExpireTime  time.Time `json:"expireTime"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxTokenReply)).Decode(&reply); err != nil {
		return nil, fmt.Errorf("read the token: %w", err)
	}
	if reply.AccessToken == "" || reply.ExpireTime.IsZero() {
		return nil, errors.New("the reply lacks accessToken or expireTime")
	}
	return &oauth2.Token{AccessToken: reply.AccessToken, Expiry: reply.ExpireTime}, nil
}
