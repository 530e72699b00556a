# The table of all that nginx -t refuses. Each row is put in place of "# HERE". After its "=>" comes
# what the error must say: a text that the file and the line must follow, or a /pattern/.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== targets
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a ftp://127.0.0.1/;              => ftp://127.0.0.1/
fanout_task a 127.0.0.1/path;                => 127.0.0.1/path
fanout_task a http://;                       => http://
fanout_task a http:///path;                  => http:///path
fanout_task a http://127.0.0.1:99999/;       => 99999
fanout_task a http://127.0.0.1:0/;           => 127.0.0.1:0
fanout_task a http://127.0.0.1:port/;        => port
fanout_task a http://[::1/;                  => [::1
fanout_task a http://user:secret@127.0.0.1/; => @127.0.0.1
fanout_task a http://unix:;                  => unix:
fanout_task a;                               => fanout_task
fanout_each;                                 => fanout_each
fanout_task a http://127.0.0.1/$nothing;     => /unknown "nothing" variable/
fanout_each http://localhost.test;           => /(?=.*resolver)(?=.*localhost\.test)/
--- accepted
fanout_task a http://127.0.0.1;
fanout_task a HTTP://127.0.0.1:81?query;
fanout_task a http://[::1]:81/;
fanout_task a http://localhost:81/;
fanout_task a http://unix:/tmp/absent.sock:/uri;
fanout_task a http://$host:81/${uri}x;



=== parameters
--- config
    location / {
        fanout_task a http://127.0.0.1
        # HERE
        ;
    }
--- refused
colour=red               => colour=red
forwards                 => forwards
timeout=soon             => soon
timeout=                 => ""
hash=                    => hash=
retries=-1               => -1
retries=many             => many
"method=GET IT"          => GET IT
method=                  => ""
header=NoColon           => NoColon
"header=Bad Name: value" => Bad Name
header=Content-Length:1  => Content-Length
header=Fanout-Depth:0    => Fanout-Depth
"header=: value"         => ""



=== tasks that clash
--- config
    location / {
        # HERE
    }
--- refused
fanout_task twin http://127.0.0.1; fanout_task twin http://127.0.0.2; => twin
fanout_task a http://127.0.0.1; fanout_each http://127.0.0.2;         => name=
fanout_each http://127.0.0.1; fanout_each http://127.0.0.2 name=b;    => name=



=== settings
--- http_config
    # HERE
--- refused
fanout_concurrency 0;                       => "0"
fanout_concurrency lots;                    => lots
fanout_concurrency 99999999999999999999;    => 99999999999999999999
fanout_concurrency 1; fanout_concurrency 2; => duplicate
fanout_timeout soon;                        => soon
fanout_task_timeout -1s;                    => -1s
fanout_connect_timeout 5x;                  => 5x
fanout_success 2xx 99;                      => 99
fanout_success 2x;                          => 2x
fanout_success 1000;                        => 1000
fanout_retries 1 max=0;                     => "0"
fanout_retries 1 on=connect,sometimes;      => sometimes
fanout_retries 1 on=;                       => ""
fanout_retries 1 budget=20;                 => 20
fanout_breaker 0;                           => "0"
fanout_breaker 3 time=soon;                 => soon
fanout_breaker off time=1s;                 => time=1s
fanout_concurrency 0%;                      => 0%
fanout_concurrency 101%;                    => 101%
fanout_retries few;                         => few
fanout_retries 1 backoff=slow;              => slow
fanout_retries 1 always;                    => always
fanout_ignore_client_abort maybe;           => maybe
fanout_set_header "Bad Name" value;         => Bad Name
fanout_format xml;                          => xml
fanout_report_body perhaps;                 => perhaps
fanout_report_headers "Bad Name";           => Bad Name
fanout_max_body huge;                       => huge
fanout_max_buffered -1;                     => -1
fanout_max_depth deep;                      => deep
fanout_keepalive some;                      => some
fanout_keepalive 8 timeout=long;            => long
fanout_keepalive 8 idle=1s;                 => idle=1s
fanout_keepalive 1; fanout_keepalive 2;     => duplicate
fanout_max_runners -3;                      => -3
fanout_task a http://127.0.0.1;             => not allowed here
server { fanout_keepalive 8; }              => not allowed here
server { fanout_max_runners 8; }            => not allowed here
--- accepted
fanout_max_runners 0; fanout_keepalive 0; fanout_retries 0;
fanout_max_memory 1m; fanout_breaker 5 time=1m; fanout_retries 9 backoff=1s max=1m on=tls,404,5xx budget=10% non_idempotent;
fanout_retries 3 non_idempotent backoff=1s; fanout_success 2xx 3xx 404; fanout_max_body 1m; fanout_timeout 1m30s;



=== fanout_compute
--- config
    location / {
        # HERE
    }
--- refused
fanout_compute key rounds=0;      => 0
fanout_compute key rounds=three;  => three
fanout_compute key iterations=-1; => -1
fanout_compute key yield=often;   => often
fanout_compute key speed=fast;    => speed=fast



=== what cannot go with hash= or drain
--- config
    location / {
        # HERE
    }
--- refused
fanout_each http://127.0.0.1/ hash=$uri;                                    => hash=$uri
fanout_task a http://127.0.0.1/ hash=$fanout_item;                          => $fanout_item
fanout_task a http://127.0.0.1/; fanout_require 0; fanout_stragglers drain; => drain



=== the log and the trace
--- config
    location / {
        fanout_task a http://127.0.0.1/;
        # HERE
    }
--- refused
fanout_log logs/$host.log;                                              => logs/$host.log
fanout_log "";                                                          => invalid value ""
fanout_log off failed;                                                  => failed
fanout_log logs/a.log fail;                                             => fail
fanout_log logs/a.log failed failed;                                    => duplicate "failed"
fanout_log logs/a.log if=;                                              => if=
fanout_log logs/a.log if=$fanout_failed;                                => $fanout_failed
fanout_log logs/a.log if=$status;                                       => $status
fanout_log logs/a.log if=$fanout_item;                                  => $fanout_item
fanout_log syslog:server=127.0.0.1,facility=home;                       => home
fanout_log syslog:tag=a;                                                => no syslog server
fanout_trace 127.0.0.1:4318;                                            => 127.0.0.1:4318
fanout_trace grpc://127.0.0.1:4317;                                     => grpc://127.0.0.1:4317
fanout_trace http://$host;                                              => http://$host
fanout_trace off ratio=1;                                               => ratio=1
fanout_trace http://127.0.0.1 ratio=1.5;                                => 1.5
fanout_trace http://127.0.0.1 ratio=NaN;                                => NaN
fanout_trace http://127.0.0.1 ratio=10%;                                => 10%
fanout_trace http://127.0.0.1 service=;                                 => service=
fanout_trace http://127.0.0.1 service=$host;                            => service=$host
fanout_trace http://127.0.0.1 sample=1;                                 => sample=1
fanout_trace http://127.0.0.1; fanout_trace off;                        => duplicate
fanout_report_timing yes;                                               => yes
location /b { fanout_batch http://127.0.0.1; fanout_report_timing on; } => fanout_report_timing on
fanout_log absent/a.log;                                                => /absent/a\.log/



=== fanout_spool, and what needs it
--- http_config
    # HERE
--- refused
fanout_spool s max_size=0;                                                       => "0"
fanout_spool s max_size=big;                                                     => big
fanout_spool s keep=long;                                                        => long
fanout_spool s keep=1h keep=2h;                                                  => keep=2h
fanout_spool s size=1g;                                                          => size=1g
fanout_spool s/$host;                                                            => s/$host
fanout_spool a; fanout_spool b;                                                  => duplicate
fanout_spool absent/s;                                                           => /absent/s/
fanout_spool s; proxy_cache_path s keys_zone=s:1m;                               => /the same path name/
server { listen unix:a; location / { fanout_spool s; } }                         => not allowed here
server { listen unix:a; location / { fanout_job $arg_id; } }                     => "fanout_job" needs "fanout_spool"
server { listen unix:a; location / { fanout_each http://127.0.0.1; fanout_stragglers persist; } } => persist" needs "fanout_spool"
--- accepted
server { listen 127.0.0.1:$TEST_NGINX_PORT_1; location / { fanout_job $arg_id; } } fanout_spool $TEST_NGINX_SPOOL/ max_size=8g keep=0;



=== what cannot be stored, or run with no client
--- spool
--- config
    location / {
        # HERE
    }
--- refused
fanout_stragglers persist; fanout_task a http://127.0.0.1/; fanout_task b http://127.0.0.1/ after=a; => after=a
fanout_stragglers persist; fanout_batch http://127.0.0.1;                        => fanout_stragglers persist
fanout_stragglers PERSIST; fanout_batch http://127.0.0.1;                        => fanout_stragglers persist
fanout_stragglers persist; fanout_each http://127.0.0.1; fanout_format ndjson;   => fanout_stragglers persist
fanout_task t http://127.0.0.1/; fanout_stragglers wait; fanout_retries max=1s;  => "fanout_retries" needs a number
fanout_job 1; fanout_each http://127.0.0.1;                                      => alone
fanout_every 0; fanout_each http://127.0.0.1/;                                   => "0"
fanout_every 1s;                                                                 => needs fanout_task
fanout_every 1s; fanout_batch http://127.0.0.1;                                  => needs fanout_task
fanout_every 1s; fanout_each http://127.0.0.1;                                   => URI in target "http://127.0.0.1"
fanout_every 1s; fanout_task a http://unix:/tmp/a.sock;                          => URI in target
fanout_every 1s; fanout_each http://127.0.0.1/ forward;                          => "forward"
fanout_every 1s; fanout_each http://127.0.0.1/$uri;                              => "$uri"
fanout_every 1s; fanout_each http://127.0.0.1/; fanout_set_header A $host;       => "$host"
fanout_every 1s; fanout_each http://127.0.0.1/; fanout_success_if '$arg_a';      => "$arg_a"
fanout_every 1s; fanout_each http://127.0.0.1/; fanout_set $a $request_body /a;  => "$request_body"
--- accepted
fanout_every 1s; fanout_task a http://unix:/tmp/a.sock:/;
fanout_every 1s; fanout_map a,b http://127.0.0.1/$fanout_item; fanout_stragglers persist;



=== policies and formats
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/; fanout_require 0; fanout_stragglers cancel;     => /cancel/
fanout_task a http://127.0.0.1/; fanout_format ndjson; fanout_stragglers detach; => /detach/
fanout_task a http://127.0.0.1/; fanout_format bodies; fanout_report_body off;   => /fanout_report_body/
fanout_task a http://127.0.0.1/; fanout_format merge; fanout_report_body off;    => /fanout_report_body/
fanout_task a http://127.0.0.1/; fanout_format raw; fanout_report_body off;      => /fanout_report_body/
fanout_task a http://127.0.0.1/; fanout_format prometheus; fanout_report_body off; => /fanout_report_body/
fanout_task a http://127.0.0.1/; fanout_require most;                            => /most/
fanout_task a http://127.0.0.1/; fanout_require -1;                              => /\-1/
fanout_task a http://127.0.0.1/; fanout_require 1.5;                             => /1\.5/
fanout_task a http://127.0.0.1/; fanout_stragglers wrong;                        => /wrong/
fanout_task a http://127.0.0.1/; fanout_format wrong;                            => /wrong/
fanout_task a http://127.0.0.1/; fanout_stagger soon;                            => /soon|invalid value/
--- accepted
fanout_task a http://127.0.0.1/; fanout_format json; fanout_report_body off;
fanout_task a http://127.0.0.1/; fanout_format ndjson; fanout_report_body off;
fanout_task a http://127.0.0.1/; fanout_format html; fanout_report_body off;



=== a combination counts where the tasks are, however it is inherited
--- config
    fanout_stragglers detach;
    fanout_format ndjson;
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/; => /detach/
--- accepted
fanout_task a http://127.0.0.1/; fanout_format json;
fanout_batch http://127.0.0.1/;



=== chains
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/ after=nobody;                                    => /unknown.*nobody|nobody.*unknown/
fanout_task a http://127.0.0.1/; fanout_task b http://127.0.0.1/ after=a,nobody; => /nobody/
fanout_task self http://127.0.0.1/ after=self;                                   => /cycle.*self|self.*cycle/
fanout_task x http://127.0.0.1/ after=z; fanout_task y http://127.0.0.1/ after=x; fanout_map 1 http://127.0.0.1/ name=z after=y; => /cycle/
fanout_task a http://127.0.0.1/; fanout_set $v nobody /id;                       => /nobody/
fanout_task a http://127.0.0.1/; fanout_set $v a no-slash;                       => /no-slash/
fanout_task a http://127.0.0.1/; fanout_set no_dollar a /id;                     => /no_dollar/
fanout_task a http://127.0.0.1/; fanout_set $early a /id; fanout_task b http://127.0.0.1/$early; => /early/
fanout_task a http://127.0.0.1/; fanout_set $twin a /x; fanout_set $twin a /y;   => /duplicate.*twin/
fanout_map 1 http://127.0.0.1/ name=many; fanout_set $v many /1; fanout_task b http://127.0.0.1/$v; => /after=many/
fanout_task a http://127.0.0.1/; fanout_set $late a /id; fanout_set_header X $late; => /late/
--- accepted
fanout_task b http://127.0.0.1/$v after=a; fanout_set $v a /id; fanout_task a http://127.0.0.1/;



=== groups need names among other tasks
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/; fanout_map 1,2 http://127.0.0.1/;            => /name=/
fanout_map 1,2 http://127.0.0.1/; fanout_task a http://127.0.0.1/;            => /name=/
fanout_task twin http://127.0.0.1/; fanout_map 1 http://127.0.0.1/ name=twin; => /twin/
fanout_task a http://127.0.0.1/$fanout_item;                                  => /fanout_item/



=== a batch is alone in its location, and its prefixes are URLs
--- config
    location / {
        # HERE
    }
--- refused
fanout_batch http://127.0.0.1; fanout_task a http://127.0.0.1/; => /fanout_batch/
fanout_task a http://127.0.0.1/; fanout_batch http://127.0.0.1; => /fanout_batch/
fanout_batch http://127.0.0.1; fanout_batch http://127.0.0.1;   => /fanout_batch/
fanout_batch http://127.0.0.1 allow=/just/a/path;               => //just/a/path/
fanout_batch http://127.0.0.1 dialect=soap;                     => /"soap": it must be one of graph, odata/
fanout_batch http://127.0.0.1 dialect;                          => /"dialect"/
fanout_batch http://127.0.0.1 dialect=graph dialect=odata;      => /duplicate "dialect=odata"/
fanout_batch http://127.0.0.1 optional;                         => /optional/
fanout_batch no-scheme;                                         => /no-scheme/



=== programs that cannot work, each with its place
--- before
write_file '$TEST_NGINX_SANDBOX/bad.jq', ".a\n| .b\n| ]";
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/; fanout_format jq '[.a, }';                    => /"fanout_format": expected .* at line 1, column 6 .* in \S+:\d+$/
fanout_task a http://127.0.0.1/; fanout_format jq '.a | $nothing';             => /unknown "nothing" variable at line 1, column 6 .* in \S+:\d+$/
fanout_task a http://127.0.0.1/; fanout_format jq '$ENV.HOME';                 => /unknown "ENV" variable/
fanout_task a http://127.0.0.1/; fanout_format jq '$result';                   => /unknown "result" variable/
fanout_task a http://127.0.0.1/; fanout_format jq 'test("(a")';                => /an unclosed "\(" at line 1, column 1/
fanout_task a http://127.0.0.1/; fanout_format jq '{a, id: .b.id}';            => /reads the key "b", which no task has/
fanout_task a http://127.0.0.1/; fanout_format jq '_sort_by([1, 2])';          => /unknown function "_sort_by\/1"/
fanout_task a http://127.0.0.1/; fanout_program_timeout soon;                  => /soon/
fanout_task a http://127.0.0.1/; fanout_format jq;                             => /"jq": it must be followed by a program/
fanout_task a http://127.0.0.1/; fanout_format raw .a;                         => /invalid parameter ".a"/
fanout_task a http://127.0.0.1/; fanout_format jq file=absent.jq;              => /file "absent.jq": No such file/
fanout_task a http://127.0.0.1/ 'success_if=nothing(1)';                       => /unknown function "nothing/1".* in \S+:\d+$/
fanout_task a http://127.0.0.1/; fanout_agree $fanout_item;                    => /fanout_item" works only in/
fanout_success_if '1 +';                                                       => /expected term/
fanout_task a http://127.0.0.1/; fanout_agree file=$TEST_NGINX_SANDBOX/bad.jq; => /bad.jq": expected .* at line 3, column 3/
--- accepted
fanout_task a http://127.0.0.1/; fanout_format jq '[$later, $http_any, $URI]'; set $later 1;
fanout_task a http://127.0.0.1/; fanout_format jq 'def f: f; try .a.b catch .message';
fanout_map 1 http://127.0.0.1/; fanout_format jq .any;



=== values that programs cannot have in time
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/; fanout_set $v a /v; fanout_task b http://127.0.0.1/ success_if=$v; => /"\$v" needs "after=a"/
fanout_task a http://127.0.0.1/; fanout_set $v a /v; fanout_success_if $v;       => /"\$v" needs "after=a"/
fanout_task a http://127.0.0.1/; fanout_set $v a /v; fanout_task b http://127.0.0.1/; fanout_set $w b $v; => /"\$v" needs "after=a"/
fanout_task a http://127.0.0.1/; fanout_set $v a /v; fanout_set $w $fanout_item $v; fanout_map 1 http://127.0.0.1/$w name=m; => /"\$v" needs "after=a"/
fanout_task a http://127.0.0.1/; fanout_set $v a /v; fanout_set $w $request_body $v; => /"\$v" has no value before/
fanout_set $w a $v; fanout_task a http://127.0.0.1/; fanout_set $v a /v;         => /"\$v" must be set above/
fanout_set $w $fanout_item /w; fanout_task a http://127.0.0.1/$w;                => /"\$w" works only in .* fanout_map/
fanout_task a http://127.0.0.1/; fanout_set $v a /v; fanout_set $w $uri /w;      => /invalid value "\$uri"/
fanout_task a http://127.0.0.1/; fanout_set $v a /v; fanout_set $w a /~;         => /invalid value "/~"/
--- accepted
fanout_task a http://127.0.0.1/; fanout_set $v a /v; fanout_set $w a $v; fanout_task b http://127.0.0.1/ after=a success_if=$w;



=== pairs of shaping and judging that cannot work
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/; fanout_format ndjson; fanout_pass_status 401; => /ndjson.*fanout_pass_status/
fanout_task a http://127.0.0.1/; fanout_format ndjson; fanout_pass_header 401; => /ndjson.*fanout_pass_header/
fanout_task a http://127.0.0.1/; fanout_format jq .; fanout_report_body off;   => /jq.*fanout_report_body/
fanout_task a http://127.0.0.1/ hidden; fanout_format raw;                     => /raw.*hidden/
fanout_task a http://127.0.0.1/ optional; fanout_agree .;                      => /fanout_agree.*optional/
fanout_task a http://127.0.0.1/; fanout_pass_header Content-Length;            => /Content-Length/
fanout_task a http://127.0.0.1/; fanout_pass_status 99;                        => /99/
fanout_task a http://127.0.0.1/ allow=http://127.0.0.1/;                       => /one variable/
fanout_task a $arg_url;                                                        => /"\$arg_url" needs "allow="/
fanout_task a $arg_url allow=/path;                                            => //path/
fanout_batch http://127.0.0.1/; fanout_format jq .;                            => /fanout_batch" cannot be used with/
fanout_batch http://127.0.0.1/; fanout_agree .;                                => /fanout_batch" cannot be used with/
fanout_batch http://127.0.0.1/; fanout_success_if .;                           => /fanout_batch" cannot be used with/
fanout_batch http://127.0.0.1/; fanout_pass_status 401;                        => /fanout_batch" cannot be used with/
--- accepted
fanout_format jq .; location /inner { fanout_batch http://127.0.0.1/; }
fanout_agree .; location /inner { fanout_batch http://127.0.0.1/; }
fanout_success_if .; location /inner { fanout_batch http://127.0.0.1/; }
fanout_pass_status 401; location /inner { fanout_batch http://127.0.0.1/; }



=== fanout_bind
--- config
    # HERE
--- refused
fanout_bind localhost;       => "localhost"
fanout_bind 127.0.0.1:99999; => "127.0.0.1:99999"
fanout_bind ::1 opaque;      => "opaque"
fanout_bind off transparent; => "off"
--- accepted
fanout_bind ::1;
fanout_bind [::1]:81;
fanout_bind $remote_addr transparent;



=== one part's ETag or Last-Modified cannot be that of a joined body
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/; fanout_task b http://127.0.0.1/; fanout_pass_header ETag; => /(?i)"fanout_pass_header ETag"/
fanout_task a http://127.0.0.1/; fanout_task b http://127.0.0.1/; fanout_format merge; fanout_pass_header ETag; => /(?i)"fanout_pass_header ETag"/
fanout_each http://127.0.0.1/; fanout_format jq .; fanout_pass_header ETag;      => /(?i)"fanout_pass_header ETag"/
fanout_task a http://127.0.0.1/; fanout_task b http://127.0.0.1/; fanout_pass_header Last-Modified; => /(?i)"fanout_pass_header Last-Modified"/
fanout_task a http://127.0.0.1/; fanout_task b http://127.0.0.1/; fanout_format merge; fanout_pass_header Last-Modified; => /(?i)"fanout_pass_header Last-Modified"/
fanout_each http://127.0.0.1/; fanout_format jq .; fanout_pass_header Last-Modified; => /(?i)"fanout_pass_header Last-Modified"/
--- accepted
fanout_task a http://127.0.0.1/; fanout_format jq .a; fanout_pass_header ETag;
fanout_task a http://127.0.0.1/; fanout_format jq .a; fanout_pass_header Last-Modified;



=== what gRPC cannot do
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a grpc://127.0.0.1/ method=GET;        => cannot be used with "method=GET"
fanout_task a grpcs://127.0.0.1/ http_version=1.1; => cannot be used with "http_version=1.1"
fanout_batch grpc://127.0.0.1:1/;                  => cannot call the gRPC server "grpc://127.0.0.1:1"



=== a number that the tasks can never reach
--- fleet: 2
--- http_config
    upstream zoned { zone zoned 64k; server 127.0.0.1; }
--- config
    # HERE
--- refused
fanout_require 2; location / { fanout_task a http://fleet/; }                    => /"fanout_require 2" cannot be met by 1 /
fanout_require 2; location / { fanout_task a http://fleet/; fanout_task b http://fleet/ optional; } => /"fanout_require 2" cannot be met by 1 /
fanout_require 4; location / { fanout_task a http://fleet/; fanout_each http://fleet/ name=all; } => /"fanout_require 4" cannot be met by 3 /
fanout_require 2; location / { fanout_each http://127.0.0.1/; }                  => /"fanout_require 2" cannot be met by 1 /
fanout_require 3; location / { fanout_map a,b,a http://fleet/$fanout_item; }     => /"fanout_require 3" cannot be met by 2 /
--- accepted
location / { fanout_task a http://fleet/; fanout_require 1; }
location / { fanout_task a http://fleet/; fanout_task b http://fleet/ optional; fanout_require 1; }
location / { fanout_task a http://fleet/; fanout_each http://fleet/ name=all; fanout_require 3; }
location / { fanout_each http://127.0.0.1/; fanout_require 1; }
location / { fanout_map a,b,a http://fleet/$fanout_item; fanout_require 2; }
location / { fanout_map $arg_ids http://fleet/; fanout_require 9; }
location / { fanout_each http://zoned/; fanout_require 9; }
location / { fanout_batch http://fleet/; fanout_require 9; }



=== TLS settings
--- before
certificate $_ for 'a', 'b';
system qw(openssl pkey -aes128 -passout pass:secret -in $TEST_NGINX_SANDBOX/a.key -out $TEST_NGINX_SANDBOX/locked.key);
--- config
    location / {
        fanout_task a https://127.0.0.1/;
        # HERE
    }
--- refused
fanout_ssl_protocols TLSv1.2 TLSv4;                                              => "TLSv4"
fanout_ssl_ciphers NO-SUCH;                                                      => "NO-SUCH"
fanout_ssl_crl /no/such.crl;                                                     => "/no/such.crl"
fanout_ssl_verify maybe;                                                         => maybe
fanout_ssl_verify_depth deep;                                                    => "deep"
fanout_ssl_session_reuse maybe;                                                  => "maybe"
fanout_ssl_conf_command NoSuch 1;                                                => "NoSuch"
fanout_ssl_password_file /no/such;                                               => "/no/such"
fanout_ssl_trusted_certificate absent.crt;                                       => absent.crt
fanout_ssl_certificate $TEST_NGINX_SANDBOX/a.crt;                                => fanout_ssl_certificate_key
fanout_ssl_certificate $TEST_NGINX_SANDBOX/a.crt; fanout_ssl_certificate_key absent.key; => absent.key
fanout_ssl_certificate $TEST_NGINX_SANDBOX/a.crt; fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/b.key; => b.key
fanout_ssl_certificate $TEST_NGINX_SANDBOX/a.crt; fanout_ssl_certificate_key $TEST_NGINX_SANDBOX/locked.key; => "$TEST_NGINX_SANDBOX/locked.key"



=== what cannot stream
--- config
    fanout_buffering off;
    fanout_format raw;
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/; fanout_format json;    => "fanout_format json" cannot be used with "fanout_buffering off"
fanout_task a http://127.0.0.1/; fanout_success_if .ok; => the body of "a" is read
fanout_task a http://127.0.0.1/; fanout_agree .;        => the body of "a" is read
fanout_task a http://127.0.0.1/; fanout_set $id a /id;  => the body of "a" is read
fanout_task a http://127.0.0.1/; fanout_read_timeout 0; => invalid value "0"
fanout_task a http://127.0.0.1/; fanout_http_version 3; => invalid value "3"
fanout_task a http://127.0.0.1/ http_version=1.0;       => invalid value "1.0"
fanout_batch http://127.0.0.1/; fanout_buffering off;   => "fanout_batch" cannot be used with "fanout_buffering off"
--- accepted
fanout_batch http://127.0.0.1/;



=== an unknown thread pool
--- needs: nginx->built_with('threads')
--- config
    location / {
        # HERE
    }
--- refused
fanout_compute job thread_pool=nowhere; => /"nowhere"/



=== fanout_rate and fanout_admin
--- config
    # HERE
--- refused
fanout_rate 10;                                             => "10"
fanout_rate 0r/s;                                           => "0r/s"
fanout_rate 1r/h;                                           => "1r/h"
fanout_rate 1r/s burst=0;                                   => "0"
fanout_rate off burst=2;                                    => burst=2
fanout_rate 1r/s nodelay;                                   => nodelay
location /a { fanout_task a http://127.0.0.1 rate=$arg_r; } => $arg_r
location /a { fanout_admin write=yes; }                     => "yes"
location /a { fanout_admin on; }                            => "on"
location /a { fanout_admin; fanout_metrics; }               => alone
location = /exact { fanout_admin; }                         => /exact
location ~ ^/regex { fanout_admin; }                        => ^/regex
location @named { fanout_admin; }                           => @named
--- accepted
fanout_rate 30r/m burst=5; location ^~ /a { fanout_admin write=off; }



=== the cache, chunks and pages
--- spool
--- config
    location / {
        # HERE
    }
--- refused
fanout_task a http://127.0.0.1/ cache=off;                                       => "off"
fanout_task a http://127.0.0.1/ cache=0;                                         => "0"
fanout_task a http://127.0.0.1/ cache=on cache=1s;                               => cache=1s
fanout_task a http://127.0.0.1/ 'cache_for=.a |';                                => /expected term/
fanout_task a http://127.0.0.1/ cache=on cache_key=;                             => cache_key=
fanout_task a http://127.0.0.1/ cache_key=a;                                     => "cache_key=" needs cache=
fanout_task a http://127.0.0.1/ coalesce stale=1m;                               => "stale=" needs cache=
fanout_task a http://127.0.0.1/ cache=on; fanout_stragglers persist;             => "cache=" cannot be used with fanout_stragglers persist
fanout_task a http://127.0.0.1/ next=link; fanout_stragglers persist;            => "next=" cannot be used with fanout_stragglers persist
fanout_task a http://127.0.0.1/ coalesce; fanout_format raw; fanout_buffering off; => fanout_buffering off
fanout_task a grpc://127.0.0.1/a.B/C cache=1s;                                   => a gRPC target
fanout_task a http://127.0.0.1/ cache=on "header=Accept-Encoding: br"; fanout_format raw; => Accept-Encoding
fanout_task a http://127.0.0.1/ chunk=2;                                         => "chunk=" needs fanout_map
fanout_map 1,2 http://127.0.0.1/$fanout_item chunk=0;                            => "0"
fanout_map 1,2 http://127.0.0.1/ chunk=2;                                        => needs $fanout_item
fanout_map 1,2 http://127.0.0.1/$fanout_item split=.;                            => "split=" needs chunk=
fanout_map 1,2 http://127.0.0.$fanout_item/ chunk=2;                             => an item in the host
fanout_map 1,2 http://127.0.0.1/$fanout_item chunk=2 hash=$fanout_item;          => an item in the host
fanout_map 1,2 $fanout_item allow=http://127.0.0.1/ chunk=2;                     => an item in the host
fanout_set $id $fanout_item /id; fanout_map 1,2 http://127.0.0.1/$fanout_item/$id chunk=2; => a fanout_set value from $fanout_item
fanout_map 1,2,3 http://127.0.0.1/$fanout_item chunk=2; fanout_require 3;        => cannot be met by 2
fanout_map 1,2 http://127.0.0.1/$fanout_item chunk=2 split=. next=link;          => "split=" cannot be used with next=
fanout_map 1,2 http://127.0.0.1/$fanout_item chunk=2 split=.; fanout_format prometheus; => fanout_format prometheus
fanout_task a http://127.0.0.1/ next=link; fanout_format prometheus;             => fanout_format prometheus
fanout_task a http://127.0.0.1/ next=.next;                                      => needs $fanout_page
fanout_task a http://127.0.0.1/$fanout_page;                                     => /unknown "fanout_page" variable/
fanout_task a http://127.0.0.1/ max_pages=5;                                     => "max_pages=" needs next=
fanout_task a http://127.0.0.1/ next=link max_pages=0;                           => "0"
fanout_each http://127.0.0.1/ next=link allow=http://127.0.0.2/;                 => allow= in fanout_each
fanout_task a http://127.0.0.1/; fanout_set $t a /t; fanout_task b http://127.0.0.1/ cache=on cache_key=$t; => needs "after=a"



=== the size of the cache
--- http_config
    # HERE
--- config
--- refused
fanout_cache_size 1k;                       => "1k"
fanout_cache_size large;                    => "large"
fanout_cache_size 1m; fanout_cache_size 2m; => duplicate
