"""English words. A plural in -s finds its singular."""

WORDS = {
    "research": """
        research investigate analy{z,s}e survey audit assess evaluate benchmark compare study examine explore gather
        collect interview profile forecast find_out look_into dig_into map_out scout vet conduct perform carry_out
        screen scrape diagnose appraise size_up catalog{,ue} quantify trace inventory shortlist teardown deep_dive
        get_quotes map size tear_down talk_to go_through comb_through trawl read_up_on
        competitor_{teardown,analysis,research} breakdown_of teardown_of
    """,
    "build": """
        build develop implement design redesign rebuild migrate deploy ship launch prepare produce draft plan model
        architect port upgrade locali{z,s}e organi{z,s}e set_up roll_out integrate refactor overhaul prototype train
        test document automate devise formulate establish construct deliver moderni{z,s}e revamp provision instrument
        harden simulate put_together draw_up publish load_test retire negotiate recruit film rework relaunch stand_up
        crawl
    """,
    "make": """
        write create provide generate recommend propose present outline include summari{z,s}e extract estimate suggest
        rank highlight determine discuss address review define make add update find search edit record predict project
        consider focus incorporate visuali{z,s}e specify check verify validate handle run look_at understand work_out
        need want tell list use load save apply ensure show give draft identify track monitor cover
    """,
    "deliverable": """
        report plan strateg{y,ies} roadmap prototype app application api backend back_end frontend front_end database
        schema dashboard website site portal platform service pipeline infrastructure firmware sdk cli ui test_suite
        tests documentation docs guide manual handbook playbook runbook campaign press_release deck slides presentation
        proposal white_paper whitepaper analys{is,es} assessment study studies audit forecast projection
        {financial,revenue,pricing,cost,business,valuation,data}_model budget contract term_sheet opinion policy
        curriculum syllabus course {training,teaching,marketing}_material article newsletter video podcast landing_page
        logo brochure faq spec specification architecture migration rollout framework recommendation survey research
        thesis memo agenda itinerary shortlist timeline schedule mockup launch onboarding tutorial workshop ios android
        web desktop monitoring deployment ci literature_review case_stud{y,ies} executive_summary blog_post ads talk
        webinar system module chapter evaluation comparison portfolio deliverable workstream spreadsheet workbook
        project tool paper briefing identity tracker exam quiz exercises worksheet lesson_plan textbook show_notes
        social_posts storyboard poster packaging ad profile breakdown teardown menu script_for pitch leaflet catalogue
        timetable
    """,
    "facet": """
        legal financ{e,ial,ials,ing} technical technolog{y,ies,ical} market marketing risk regulat{ion,ory} compliance
        competit{or,ion,ive} economic environmental social political geopolitical ethical commercial operational
        operations security privacy performance scalability accessibility pricing revenue cost tax trend sentiment
        fundamental macro macroeconomic valuation investment industry sector supply_chain logistics hiring staffing
        sales brand seo customer demand growth opportunit{y,ies} challenge outlook impact implication policies patent
        clinical cultural adoption landscape positioning partnership funding roi kpi metric feasibility governance
        sustainability perspective angle dimension aspect stakeholder demographic business_model best_practice
        competitors insurance permit
    """,
    "depth": """
        comprehensive{,ly} in_depth thorough{,ly} due_diligence deep_{dive,research} systematic{,ally} end_to_end
        full_{stack,scale} extensive exhaustive holistic company_wide literature_review market_{research,analysis,study}
        multi_{year,faceted} production_ready from_the_ground_up a_{full,complete} detailed_{report,analysis,plan}
        research_report thorough_picture
    """,
    "combine": """
        compile consolidate synthesi{z,s}e reconcile aggregate collate
        {merge,combine,compare}_{the_,their_,all_,}{results,findings,answers} final_report comparison_{table,matrix}
        findings bring_it_together pull_{,it_,them_,this_}together
    """,
    "group": """
        countries companies vendors suppliers competitors rivals markets regions cities states provinces sectors
        industries products services repos repositories platforms languages banks providers brands stocks etfs funds
        databases frameworks departments offices sites stores universities candidates topics jurisdictions firms
        startups papers microservices teams players manufacturers tools subsidiaries plants channels nations schools
        hospitals movers contractors farms branches clinics hotels restaurants factories warehouses properties buildings
        accounts clients customers districts counties towns apps packages modules contracts
    """,
    "ranked": """
        top largest biggest highest most best oldest newest latest longest tallest richest smallest lowest youngest
        fastest busiest leading major winners members last past recent won founders recipients champions nominees
        medalists first all every directed written starring
    """,
    "review": """
        review{,ed,ing} verif{y,ies,ied,ying,ication} check{,ed,ing} validat{e,ed,ing,ion} audit{,ed,ing}
        confirm{,ed,ing,ation} approv{e,ed,ing,al} sign{,s,ed}_{,it_,this_}off signoff countersign{,ed} vet{,ted}
        fact_check{,ed,ing} factcheck inspect{,ed,ion} critique{,d} scrutini{z,s}e{,d} proofread re{,_}check{,ed}
        double_check{,ed} certif{y,ied} authori{z,s}e{,d} substantiate reconcile{,d} replicat{e,ed,ion} reproduce{,d}
        re{,_}comput{e,ed} re{,_}calculate{,d} re{,_}derive{,d} recount assessment attest{,ed} back_{it_,}up signs_off
        sanity_check second_pass
        {reviewed,checked,verified,approved,audited,validated,confirmed,tested,vetted,challenged,graded,examined}_by
        establish_whether refute disprove falsify stress_test back_this opinion_on authori{z,s}ation reconciliation
        agreement_between scrutiny oversight second_look spot_check cross_reference{,d} triple_check confirmed_by
        evidence_for assurance co_sign{,ed} cosign{,ed} hold{,s}_up verifies second_guess backed_{,up_}by assessed_by
        signing_off peer_reviewed_{by,once,before,after,first} clear{s,ed}_by okay{,ed} ok_d approves checks reviews
        validates audits confirms inspects countersigns certifies authori{z,s}es vets proofreads rechecks recounts
        critiques goes_over looks_it_over double_checks looked_over gone_over look_it_over
        re_{verify,examine,test,measure,count}
        {moderated,inspected,certified,assessed,endorsed,witnessed,scrutinised,scrutinized,authorised,authorized}_by
        endorse{,d} ratif{y,ied} retest{,ed} {run,cast}_{his,her,their,an}_eye{,s} eyeball once_over pick_{it_,}apart
        tear_{it_,}apart corroborating confirmation_from
    """,
    "redo": """
        test{,ed,ing} redo redone repeat re{,_}run read look{,s,ed}_{,it_}{over,at} go{,es}_{over,through} mark{,ed}
        grade{,d} score{,d} rate judge assess{,ed} evaluate{,d} attack break challenge examine{,d}
        {find,poke,pick}_{holes,flaws,faults,errors,mistakes} hunt sign merge accept release derive calculate compute
        estimate solve back_translate compare tear challenged opinion find attempt count label transcribe try_to
        criticise criticize back_translated attacked testing marking try_it re_{do,read} reread
        find_{the_,any_}{errors,mistakes,flaws,bugs} again agree see witness spot catch loopholes weaknesses weak_spots
        gap recheck tries_to
    """,
    "control": """
        cross_{check,checked,checking,verify,verified,examine} crosscheck corroborat{e,ed,ion} triangulate
        second_opinion {second,fresh,different,another,extra}_{pair,set}_of_eyes fresh_eyes peer_review{,ed_by}
        red_team{,ed} maker_checker {separation,segregation}_of_duties two_person_{rule,review,approval,integrity}
        dual_{control,approval,sign_off} self_{approval,review}
        {each_other,one_another}_s_{work,code,drafts,results,answers}
        {review,check,verify,critique}_{each_other,one_another} duties_separate separate_duties
        independent_{confirmation,evidence,opinion,estimates,attempts,replication} cross_reference_{it_,this_,}with
        majority_{vote,answer} inter_{rater,annotator} double_{blind,entry_check,marked}
        two_{signatures,approvals,sign_offs} own_homework more_than_one_source {one,a_single}_source_is_not
        {four,4}_eye{,s} devil_s_advocate by_{different,separate,two_different}_{people,agents,persons,teams}
        {be,are}_{different,separate}_{people,agents,persons} {in,from}_{,at_least_}two_{,different_}places
        two_sets_of_eyes second_{reviewer,approver,review,check}
        {hand,send,submit,pass,put}_{,it_}{over_,off_,up_,}for_{,code_,legal_,security_}{review,approval,checking,audit}
        maker_and_checker opposing_eyes sign_off_from approval_from {it,them,this,be,is,get}_peer_reviewed
        in_{different,separate}_hands peer_reviewed_{once,before,after,first}
        {second,fresh,different,another}_{pair,set}_of_hands {two,2}_{man,key}_rule checks_and_balances
    """,
    "source": """
        source outlet reference dataset witness{,es} publication evidence registr{y,ies} archive newspaper record lab
        laborator{y,ies} agencies source_of_evidence archives lines_of_evidence database_of sighting testimon{y,ies}
        informant citation appraisal
    """,
    "independent": """
        independent external outside third_party impartial unbiased unrelated uninvolved unaffiliated unconnected
        adversarial s{k,c}eptical hostile blind blinded rival arm_s_length neutral disinterested objective
    """,
    "other": "another different separate fresh distinct a_second",
    "alone": """
        independently separately blind blindly on_their_own in_isolation
        without_{seeing,looking,conferring,talking,sharing,consulting,reading,access} unseen elsewhere from_scratch
        apart against_both neither_{knowing,seeing} the_other_s each_other_s without_{letting,knowing,comparing}
        {on,of,from,to}_each_other {on,of,from,to}_one_another on_{her,his,its}_own
    """,
    "outsider": """
        some{one,body}_{else,other,who,uninvolved,independent,outside,different,new,not} any{one,body}_{else,but,other}
        a_third_party outsider colleague_who {who,that}_{did,does,has,had,was,is}_not
        {who,that}_{didn,doesn,hasn,hadn,wasn,isn}_t who_{never,took_no,had_no,has_no} not_involved other_than_the
        the_other_one another_{one_,}{checks,reviews,verifies,approves,audits,to} by_another by_the_other
        the_other_{person,agent} no_stake a_colleague a_peer not_the_{author,one,person,same}
        {another,a_different,a_second,a_separate}_{model,llm,ai,instance,one} unfamiliar second_{person,agent,party}
        neutral_party
    """,
    "person": """
        person people engineer developer dev programmer analyst researcher writer author expert specialist agent team
        colleague lawyer attorney counsel accountant actuar{y,ies} statistician scientist doctor physician clinician
        pharmacist radiologist translator designer architect strategist manager operator officer economist mathematician
        consultant party firm implementer requester preparer proposer coder planner marketer dba sre lead staff
        assistant worker native_speaker historian estimator copywriter sub_agent subagent owner admin ops member teacher
        solver professor nurse chemist physicist reader legal security compliance finance someone teammate professional
        surveyor technician clerk somebody contractor human maintainer committee group crew observer parties
        {reviewed,checked,verified,approved,audited,validated,confirmed,vetted}_by organi{z,s}ation institution agency
        backed_by assessed_by coach nutritionist trainer coworker co_worker solicitor paralegal partner director
        treasurer cashier bookkeeper surgeon vet appraiser scholar linguist journalist reporter producer photographer
        illustrator builder electrician official executive boss notary chef captain pilot foreman principal dean
        registrar trustee steward outsider stranger volunteer operative apprentice tutor lecturer underwriter broker
        banker dentist midwife paramedic mechanic
    """,
    "checker": """
        reviewer checker fact_checker auditor verifier validator approver referee tester qa editor critic inspector
        examiner assessor marker grader moderator proofreader evaluator judge arbiter rater adjudicator supervisor
        controller s{k,c}eptic annotator adversary challenger second_reader signatory gatekeeper watchdog labeller
        labeler jury panel arbitrator mediator second_reviewer
    """,
    "delegate": """
        have get let ask hand pass assign send route bring_in put_it_through run_it_{by,past} give_it
        {reviewed,checked,verified,approved,audited,validated,confirmed,tested,vetted,off}_by require{,d} must should
        ha{s,ve}_to needs_to commission need require have_{the,each} submit forward refer
    """,
    "barred": """
        {must,may,should,can,shall}_{not,never} cannot {can,mustn,shouldn}_t not_allowed no{body,_one} never
        {don,doesn}_t_let do_not_let {must,should,to}_be_{different,separate,distinct} must_differ keep separate split
        apart {is,are}_not isn_t different
    """,
    "same": """
        own same_{person,people,agent,engineer,individual,team,one} the_one_{who,that} whoever themsel{f,ves} author
        implementer requester preparer proposer different_people roles yourself one_person be_the_one
    """,
    "waived": "not_{needed,required,necessary} unnecessary",
    "together": """
        collaborate collaboratively coordinate_{with,across,between,on,among,the} work{,ing}_together as_a_team team_up
        {split,divide,share}_{up_,out_,}the_{work,job,task,tasks} divide_and_conquer
        {split,divide}_{it,this}_{among,between,across,up} one_of_you each_of_you
        one_{agent,author,person,analyst,researcher,writer,engineer,team,owner,specialist}_{per,for,each} sub{,_}agents
        {multiple,several,separate}_{agents,teams,workstreams,specialists} fan_out delegate workstreams
        {panel,team}_of_{experts,specialists,agents} share_out
    """,
    "parallel": "in_parallel concurrently simultaneously at_the_same_time meanwhile side_by_side",
    "side": """
        side camp advocate proponent opponent prosecut{or,ion} defen{s,c}e bull bear bullish bearish optimist pessimist
        s{k,c}eptic supporter position case viewpoint faction wants against
    """,
    "argue": """
        argue{,d} arguing debate defend rebut rebuttal
        {make,build,present}_{the,each,their,its,both,a}_{strongest_,best_,}case{,s} advocate steelman adjudicate
        arbitrate broker mediate negotiate cross_examine verdict represent champion put_{their,its,the}_case
        {strongest,best}_case push{,es}_for fight_it_out make_the_argument argue_it_out
    """,
    "dispute": """
        for_and_against {and_,the_}{one,another,other}_against
        {both,each,opposing,opposite,two,rival}_{side,sides,camps,positions,cases,advocates} opposing conflicting
        competing_{objectives,goals,interests} each_case {stage,hold,run,host}_a_debate
    """,
    "each": """
        each respective{,ly} for_every individually separately one_by_one apiece corresponding
        {country_by_country,city_by_city,market_by_market,region_by_region}
        per_{country,region,market,city,vendor,language,platform,team,service}
        {of,in,for,do,did,does,is,was,from,by}_each each_of_the across_{all,our,each,every} of_every
    """,
    "their": """
        their they those them these each respective{,ly} corresponding {of,in,for,do,did,does,is,was,from,by}_each
        each_of_the of_every
    """,
    "first": "first{,ly} start_{by,with} begin_{by,with} initially once after",
    "then": "then next afterwards after_that finally second{,ly} lastly subsequently followed_by",
    "step": "step phase stage part milestone task",
    "and": "and plus as_well_as along_with while versus vs",
    "opener": """
        please to must should will also you help_me help_us us kindly now let_s we additionally
        {can,could,would,will}_{you,we} do_a do_an run_a
    """,
    "two": "two both pair_of twice",
    "several": """
        three four five six seven eight nine ten eleven twelve fifteen twenty thirty forty fifty dozen several multiple
        various diverse more_than_one fifth sixth tenth
    """,
    "unit": """
        percent year month week day hour minute second word sentence paragraph line character point dollar times km
        miles kg gb mb ms k m am pm bullet
    """,
    "explain": """
        what_{is,s,does} mean meaning define definition explain why how_{do,does,to,can,should,would} difference_between
        tell_me_about describe is_{it,there} should_i what_are_the_{benefits,advantages,pros,differences,steps} teach
        eli5
    """,
    "ask": "what which who whom where when how what_is_the what_s_the",
    "calculate": """
        how_{many,much,long,far,old,fast} calculate solve compute probability prove equation integral derivative total
        sum remainder multiply subtract divide halve
    """,
    "small": """
        haiku poem limerick sonnet joke story song lyrics riddle typo title headline slogan tagline caption tweet
        sentence paragraph one_line{,r} two_line short simple quick{,ly} concise{,ly} tiny synonym example analogy
        recipe essay tips rhyme dialogue cover_letter checklist template job_description bio a_name names_for one_word
        {hiring,product}_description letter speech wireframe post a_brief briefly calculator to_do_list toast
    """,
    "message": """
        email e_mail note message memo_asking letter reminder invitation invite reply subject_line template checklist
        remind regex field a_text remind_me toast job_ad advert
    """,
    "code": """
        function regex script snippet query variable method class loop array string error exception bug formula command
        algorithm compile{r,s} column button file integer program docstring field cache
    """,
    "persona": "imagine pretend role{,_}play suppose act_as you_are_{a,an} embody",
    "edit": """
        translate rewrite rephrase paraphrase proofread sort rename convert reformat format fix correct spell
        alphabeti{z,s}e replace shorten classify open save click delete remove change bump trim lowercase uppercase
        capitali{z,s}e print boil preheat restart reboot copy paste reverse double_it
    """,
    "neutral": """
        source_{code,file,files} open_source peer_reviewed cross_validation linearly_independent as_well at_most
        at_first each_other use_case in_case test_case for_example such_as second_{hand,half} check_{if,whether,out}
        let_me let_us_know get_me have_a_look independent_{variable,variables,events}
        third_party_{library,libraries,package,packages,app,apps,api,cookies} another_way
        external_{drive,disk,link,links,monitor,api,storage}
    """,
    "lookup": """
        what_{are,were} who_{are,were} which list find identify name give_me tell_me where_{are,were} when_were cover
        look_up
    """,
    "within": """
        of_{the,each,all} in_{the,each} for_{the,each,all} {do,did,does,have,has,are,were,is,was}_{the,each} each_of_the
        from_{the,each} by_{the,each} among_the of_every
    """,
    "request": """
        {can,could,would,will}_{you,we,someone} please {can,could,would}_{a,another,somebody}
        {can,could}_{this,it,that}_be
    """,
    "given": """
        the_given you_{are,will_be}_given based_on_the_{text,passage,article} which_of_the_following
        the_following_argument
        {given,provided,following,attached,above,below}_{text,article,passage,paragraph,sentence,sentences,email}
        {given,provided,following,attached,above,below}_{question,questions,review,reviews,tweet,code,list,table}
        {given,provided,following,attached,above,below}_{problem,conversation,story,description,input,statement}
    """,
    "waives": """
        no_need without skip {don_t,do_not}_{need,bother} no_{independent,second,external,outside,separate} already
        no_need_for
    """,
    "prose": """
        essay paragraph speech headline poem story joke haiku limerick slogan sentence tweet article blog_post scene
        dialogue
    """,
    "one": "one",
    "causes": """
        have get let ask have_{the,each}
        {reviewed,checked,verified,approved,audited,validated,confirmed,tested,vetted,off}_by pass hand send route
        bring_in run_it_{by,past} put_it_through give_it submit forward refer
    """,
    "doer": """
        same_{person,people,agent,engineer,individual,hands} whoever the_{one,person,people,agent,individual}_{who,that}
        one_person different_{people,hands} nobody_who no_one_who
    """,
    "negation": "not never no don_t do_not won_t nor no_access not_enough isn_t_enough",
    "all": "all every for_all in_all of_all across_all",
    "takes_side": "defend attack oppose support argue champion criticise criticize",
    "checks": """
        approves verifies checks reviews validates audits confirms inspects signs_off signs_{it,this}_off countersigns
        certifies authori{z,s}es vets proofreads rechecks recounts critiques goes_over looks_it_over double_checks
    """,
    "apart_from": """
        independent_{of,from} unconnected_{with,to} unrelated_to not_connected_{with,to} outside_{of_,}{the,our,this}
        other_than not_by
    """,
    "sole": "single only just_one one alone sole solely",
    "differ": """
        be_{two_,three_,}{different,separate,distinct} must_differ {isn_t,aren_t,not}_the_same_{person,people}
        kept_{apart,separate}
    """,
    "translate": "translate",
    "debate": "debate",
}
